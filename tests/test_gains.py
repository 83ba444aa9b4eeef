"""The regrets and gains behind information-directed sampling, against brute force."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandit as bb
from models.clicks import model as clicks

IDS = bb.InformationDirectedSampling


def mutual_information(joint):
    joint = joint / joint.sum() + 1e-100
    return special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()


def brute_force(weights, values, likelihoods):
    """Regret, and mutual information with the best arm and with the point. Likelihoods are (arms, points, rewards)."""
    is_best = np.eye(values.shape[1])[values.argmax(1)]
    joints = [weights[:, None] * table for table in likelihoods]
    return {
        "regret": weights @ (values.max(1, keepdims=True) - values),
        "best_arm": [mutual_information(is_best.T @ joint) for joint in joints],
        "parameters": [mutual_information(joint) for joint in joints],
    }


def independent_reference(marginals, rewards, likelihood):
    """The same for independent arms, and the variance measure, from 6,000 cells of SciPy's distributions."""
    levels = special.expit(np.linspace(-20, 20, 2000))
    edges = np.unique([each.ppf(levels) for each in marginals])
    x, cdfs = (edges[1:] + edges[:-1]) / 2, np.array([each.cdf(edges) for each in marginals])
    masses, below, arms = np.diff(cdfs), (cdfs[:, 1:] + cdfs[:, :-1]) / 2, range(len(marginals))
    found = {"best_arm": [], "variance": [], "parameters": []}
    for a in arms:
        cells = np.empty((len(marginals), len(x)))  # Of the best arm, and of a's value
        for b in arms:
            others = np.prod([below[c] for c in arms if c not in (a, b)], axis=0)
            beats = (masses[b] * others)[::-1].cumsum()[::-1] - masses[b] * others / 2
            cells[b] = masses[a] * (others if a == b else beats)
        table, p_best = likelihood(rewards, x[:, None], a), cells.sum(1)
        noise = masses[a] @ (table * (rewards - x[:, None]) ** 2).sum(1) / (masses[a] @ table).sum()
        found["variance"].append(p_best @ (cells @ x / (p_best + 1e-300) - masses[a] @ x) ** 2 / (2 * noise))
        found["best_arm"].append(mutual_information(cells @ table))
        found["parameters"].append(mutual_information(masses[a][:, None] * table))
    return found | {"regret": np.diff(cdfs.prod(0)) @ x - masses @ x, "p_best": p_best}


def assert_agrees(agent, expected, rtol):
    table = agent.information()
    np.testing.assert_allclose(table["regret"], expected["regret"], rtol=rtol)
    np.testing.assert_allclose(table["gain"], expected[agent.policy.information or "variance"], rtol=rtol)
    np.testing.assert_allclose(table["ratio"], table["regret"] ** 2 / table["gain"])


def with_clicks(agent, successes, trials):
    for arm, (won, tried) in enumerate(zip(successes, trials, strict=True)):
        agent.update(arm, np.arange(tried) < won)
    return agent


@pytest.mark.parametrize("information", [None, "best_arm", "parameters"])
@pytest.mark.parametrize(
    ("successes", "trials"),
    [([0, 0, 0], [0, 0, 0]), ([6, 1, 0], [9, 2, 1]), ([900, 2, 0], [1000, 4, 0]), ([101, 9, 0], [10**5, 10**4, 3000])],
)
def test_beta_arms_match_fine_integration(information, successes, trials):
    marginals = [stats.beta(1 + won, 1 + tried - won) for won, tried in zip(successes, trials, strict=True)]
    expected = independent_reference(marginals, np.arange(2), lambda y, x, arm: stats.bernoulli.pmf(y, x))
    assert_agrees(with_clicks(bb.Agent(clicks, 3, IDS(information)), successes, trials), expected, 0.01)


@pytest.mark.parametrize(
    ("alpha", "beta"),
    [([1000, 1040, 1], [999_000, 998_960, 999]), ([0.3, 0.5, 3], [0.5, 20, 3])],
    ids=["million", "steep"],
)
def test_the_grid_follows_the_posterior(alpha, beta):
    marginals = [stats.beta(*pair) for pair in zip(alpha, beta, strict=True)]
    expected = independent_reference(marginals, np.arange(2), lambda y, x, arm: stats.bernoulli.pmf(y, x))
    agent = bb.Agent(bb.models.BetaBernoulli(np.array(alpha), np.array(beta)), 3, IDS())
    assert_agrees(agent, expected, 0.02)
    np.testing.assert_allclose(agent.information()["p_best"], expected["p_best"], rtol=0.02)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 3, 20, 200, 3000])), min_size=3, max_size=3))
def test_any_counts_match_fine_integration(arms):
    successes, trials = zip(*((int(rate * count), count) for rate, count in arms), strict=True)
    marginals = [stats.beta(1 + won, 1 + tried - won) for won, tried in zip(successes, trials, strict=True)]
    expected = independent_reference(marginals, np.arange(2), lambda y, x, arm: stats.bernoulli.pmf(y, x))
    table = with_clicks(bb.Agent(clicks, 3, IDS()), successes, trials).information()
    np.testing.assert_allclose(table["p_best"], expected["p_best"], rtol=0.02, atol=2e-6)
    np.testing.assert_allclose(table["regret"], expected["regret"], rtol=0.02, atol=2e-6)
    np.testing.assert_allclose(table["gain"], expected["variance"], rtol=0.02, atol=1e-5)


NOISE = np.array([1.0, 0.3, 2.0])


def noisy(n_arms, arm, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.0).expand([n_arms]))
    numpyro.sample("reward", dist.Normal(mean[arm], jnp.asarray(NOISE)[arm]), obs=reward)


@pytest.mark.parametrize("information", [None, "best_arm", "parameters"])
def test_gaussian_arms_match_fine_integration_and_the_quietest_is_played(information):
    agent = bb.Agent(noisy, 3, IDS(information))
    assert agent.probabilities().tolist() == [0, 1, 0]
    agent.update([0, 0, 2], [1.0, 0.5, -1.0])
    marginals = [stats.norm(0.5, 3**-0.5), stats.norm(0, 1), stats.norm(-0.2, 0.8**0.5)]
    rewards = np.linspace(-14, 14, 281)
    assert_agrees(
        agent, independent_reference(marginals, rewards, lambda y, x, a: stats.norm.pdf(y, x, NOISE[a])), 0.01
    )


def test_poisson_arms_match_fine_integration():
    def counts(n_arms, arm, reward=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0).expand([n_arms]))
        numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)

    agent = bb.Agent(counts, 3, IDS())
    agent.update([0, 0, 1], [3, 2, 1])
    marginals = [stats.gamma(7, scale=1 / 3), stats.gamma(3, scale=1 / 2), stats.gamma(2)]
    assert_agrees(agent, independent_reference(marginals, np.arange(60), lambda y, x, a: stats.poisson.pmf(y, x)), 0.01)


TABLE = np.random.default_rng(0).uniform(0.1, 0.9, (6, 3))
PRIOR = np.arange(1, 7) / 21
LINE = np.linspace(-60, 60, 6001)
LIKELIHOODS = {
    "Bernoulli": (dist.Bernoulli, lambda p: stats.bernoulli.pmf([0, 1], p), 1, 1e-5),
    "Binomial": (lambda p: dist.Binomial(9, p), lambda p: stats.binom.pmf(range(10), 9, p), 9, 1e-5),
    "Student": (lambda p: dist.StudentT(3.0, p, 0.3), lambda p: stats.t.pdf(LINE, 3, p, 0.3), 1, 0.04),
    "Gamma": (lambda p: dist.Gamma(4.0, 4 / p), lambda p: stats.gamma.pdf(LINE, 4, scale=p / 4), 1, 0.2),
}


def finite(likelihood):
    def model(arm, reward=None):
        truth = numpyro.sample("truth", dist.Categorical(jnp.asarray(PRIOR)))
        numpyro.sample("reward", likelihood(jnp.asarray(TABLE)[truth, arm]), obs=reward)

    return model


@pytest.mark.parametrize(
    ("family", "information"), [*((family, "best_arm") for family in LIKELIHOODS), ("Bernoulli", "parameters")]
)
def test_finite_hypotheses_match_enumeration(family, information):
    likelihood, table, factor, rtol = LIKELIHOODS[family]
    expected = brute_force(PRIOR, factor * TABLE, [table(column[:, None]) for column in TABLE.T])
    assert_agrees(bb.Agent(finite(likelihood), 3, IDS(information)), expected, rtol)


def test_several_outcomes_are_enumerated_and_a_masked_one_counts_once():
    def funnel(arm, clicked=None, bought=None):
        truth = numpyro.sample("truth", dist.Categorical(jnp.asarray(PRIOR)))
        p, q = jnp.asarray(TABLE)[truth, arm], jnp.asarray(TABLE[::-1])[truth, arm]
        clicked = numpyro.sample("clicked", dist.Bernoulli(p), obs=clicked)
        numpyro.sample("bought", dist.Bernoulli(q).mask(clicked == 1), obs=bought)
        numpyro.deterministic("value", p * q)

    tables = [np.stack([1 - p, p * (1 - q), p * q], 1) for p, q in zip(TABLE.T, TABLE[::-1].T, strict=True)]
    expected = brute_force(PRIOR, TABLE * TABLE[::-1], tables)
    assert_agrees(bb.Agent(funnel, 3, IDS()), expected | {"variance": expected["best_arm"]}, 1e-5)
    with pytest.raises(bb.ModelError, match="best_arm"):
        bb.Agent(funnel, 3, IDS("variance")).choose()


def test_a_gaussian_hierarchy_matches_numpy_draws():
    model = bb.models.HierarchicalContextual(arm_scale=0.5, noise_scale=1.0)
    agent = bb.Agent(model, 3, IDS(draws=2**16))
    agent.update(0, 1.0, [0.7])
    prior = (0.7**2 + 1) * (1 + 0.25 * np.eye(3))
    pull = prior[0] / (prior[0, 0] + 1)
    values = np.random.default_rng(0).multivariate_normal(pull, prior - np.outer(pull, prior[0]), 400_000)
    best = values.argmax(1)
    explained = sum(np.mean(best == b) * (values[best == b].mean(0) - values.mean(0)) ** 2 for b in range(3))
    table = agent.information([0.7])
    np.testing.assert_allclose(table["regret"], values.max(1).mean() - values.mean(0), rtol=0.02)
    np.testing.assert_allclose(table["gain"], explained / 2, rtol=0.1)
