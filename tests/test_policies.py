"""One conformance suite over every policy, and each one's own rule."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.policies import Greedy, Policy, Uniform
from models.clicks import model as clicks


@dataclass(frozen=True)
class FadingNoise(Policy):
    """A user's own policy, with state and randomness, from the documented names alone."""

    def init(self, n_arms):
        return np.zeros(n_arms)

    def update(self, state, row):
        return state.at[row.arm].add(1)

    def scores(self, key, state, belief):
        return belief.mean() + jax.random.normal(key, state.shape) / jnp.sqrt(1 + state)


# Each policy, and the bounds on its regret as a share of the uniform policy's.
POLICIES = {
    bb.ThompsonSampling(): (0, 0.3),
    bb.BayesUCB(): (0, 0.3),
    bb.InformationDirectedSampling(): (0, 0.2),
    Greedy(): (0, 0.5),
    Uniform(): (0.85, 1.15),
    FadingNoise(): (0, 0.5),
}


def taught(policy):
    """Posteriors Beta(7, 4), Beta(2, 2) and Beta(1, 2): the best mean and the best upper quantile differ."""
    agent = bb.Agent(clicks, 3, policy)
    agent.update([0] * 9 + [1, 1, 2], [1] * 6 + [0] * 3 + [1, 0, 0])
    return agent


def assert_frequencies(arms, chances):
    error = np.sqrt(chances * (1 - chances) * (1 / len(arms) + 1 / 16384))
    assert (abs(np.bincount(arms, minlength=3) / len(arms) - chances) <= 4 * error + 1e-12).all()


def test_every_built_in_policy_is_in_the_table():
    classes = [getattr(bb.policies, name) for name in bb.policies.__all__]
    assert {each for each in classes if each.__module__.startswith("bayesbandit.policies")} <= set(map(type, POLICIES))


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
class TestEveryPolicy:
    def test_ties_break_at_random(self, policy):
        assert_frequencies(bb.Agent(clicks, 3, policy).choose_many(n=2000).arm, np.full(3, 1 / 3))

    @pytest.mark.parametrize("available", [[0, 1, 2], [0, 2], [2]])
    def test_it_plays_available_arms_as_often_as_it_says(self, policy, available):
        agent = taught(policy)
        chances, batch = agent.probabilities(available=available), agent.choose_many(n=2000, available=available)
        assert chances.sum() == pytest.approx(1) and not np.delete(chances, available).any()
        assert_frequencies(batch.arm, chances)
        np.testing.assert_allclose(batch.probability, chances[batch.arm], atol=0.05)

    def test_its_regret_is_within_bounds(self, policy):
        result = bb.simulate(bb.Environment(clicks, 3), {"it": bb.Agent(clicks, 3, policy)}, rounds=200, runs=400)
        least, most = POLICIES[policy]
        assert least < result.final_regret["it"].mean() / (200 * (3 / 4 - 1 / 2)) < most


def test_greedy_plays_the_best_mean_and_uniform_any_arm():
    assert taught(Greedy()).probabilities().tolist() == [1, 0, 0]
    assert taught(Uniform()).probabilities(available=[0, 2]).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize(("quantile", "level", "best"), [(None, 1 - 1 / 13, 1), (0.9, 0.9, 0)])
def test_bayes_ucb_plays_the_best_quantile(quantile, level, best):
    assert stats.beta([7, 2, 1], [4, 2, 2]).ppf(level).argmax() == best
    assert taught(bb.BayesUCB(quantile)).probabilities()[best] == 1


def test_bayes_ucb_raises_its_level_with_every_reward():
    agent = taught(bb.BayesUCB())
    agent.update(0, 1)
    assert agent.probabilities().tolist() == [1, 0, 0]
    agent.update([2] * 300, [0] * 300)
    assert agent.probabilities().tolist() == [0, 1, 0]


@pytest.mark.parametrize("quantile", [0, 1, float("nan"), "high"])
def test_bayes_ucb_refuses_other_quantiles(quantile):
    with pytest.raises(bb.InputError, match="between 0 and 1"):
        bb.BayesUCB(quantile)


def test_a_score_of_nan_is_reported():
    @dataclass(frozen=True)
    class Broken(Policy):
        def scores(self, key, state, belief):
            return jnp.log(belief.mean() - 1)

    with pytest.raises(bb.InputError, match="NaN"):
        bb.Agent(clicks, 3, Broken()).choose()
