"""Information-directed sampling: its regrets and gains against brute force, and what it then plays."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.policies.ids.mixture import least_ratio
from examples.informative_arms import revealing, sparse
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
        predictive = masses[a] @ table / (masses[a] @ table).sum()
        variance = predictive @ (rewards - predictive @ rewards) ** 2
        found["variance"].append(p_best @ (cells @ x / (p_best + 1e-300) - masses[a] @ x) ** 2 / (2 * variance))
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


@pytest.mark.parametrize(
    ("policy", "rtol"), [(IDS(), 0.01), (IDS("best_arm", draws=2**15), 0.1)], ids=["grid", "draws"]
)
def test_poisson_arms_match_fine_integration(policy, rtol):
    def counts(n_arms, arm, reward=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0).expand([n_arms]))
        numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)

    agent = bb.Agent(counts, 3, policy)
    agent.update([0, 0, 1], [3, 2, 1])
    marginals = [stats.gamma(7, scale=1 / 3), stats.gamma(3, scale=1 / 2), stats.gamma(2)]
    assert_agrees(agent, independent_reference(marginals, np.arange(60), lambda y, x, a: stats.poisson.pmf(y, x)), rtol)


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
    np.testing.assert_allclose(table["gain"], explained / (2 * (values.var(0) + 1)), rtol=0.1)


solve = jax.jit(lambda *arguments: least_ratio(*arguments).probabilities())
amounts = st.lists(st.integers(0, 20), min_size=7, max_size=7).map(np.array)


@given(amounts, amounts, amounts, st.sampled_from([1.0, 1.5, 2.0, 3.0]))
def test_no_pair_of_arms_beats_the_mixture(regret, gain, mask, exponent):
    regret, gain, available = (regret + 1) / 7, gain**2 + 0.01, mask >= np.sort(mask)[2]
    chances = np.asarray(solve(regret[None], gain[None], available[None], exponent), float)
    q = np.linspace(0, 1, 2001)
    least = min(
        ((q * regret[a] + (1 - q) * regret[b]) ** exponent / (q * gain[a] + (1 - q) * gain[b])).min()
        for a, b in itertools.combinations(np.flatnonzero(available), 2)
    )
    assert chances.sum() == pytest.approx(1) and not chances[~available].any()
    assert (chances @ regret) ** exponent / (chances @ gain) <= least * (1 + 1e-4)


def test_the_exponent_sets_how_much_it_explores_and_decisions_carry_the_mixture():
    policies = IDS(), IDS(exponent=3.0), IDS(pure_exploration=True)
    usual, shy, pure = (with_clicks(bb.Agent(clicks, 3, each), [800, 1, 0], [1000, 2, 4]) for each in policies)
    chances, batch = usual.probabilities(), usual.choose_many(n=20_000)
    assert shy.probabilities()[1] < chances[1] < pure.probabilities()[1] == 1
    assert stats.binomtest((batch.arm == 1).sum(), 20_000, chances[1]).pvalue > 0.001
    np.testing.assert_allclose(batch.probability, chances[batch.arm], rtol=1e-5)
    table = usual.information(available=[1, 2])
    assert table.loc[0].isna().tolist() == [True, True, True, False, False] and table["p_best"][0] == 0
    assert table["p_best"][1] == pytest.approx(stats.beta(2, 2).expect(stats.beta(1, 5).cdf), rel=1e-3)


@pytest.mark.parametrize("information", [None, "best_arm", "parameters"])
def test_a_certain_posterior_gives_no_nan(information):
    agent = with_clicks(bb.Agent(clicks, 3, IDS(information)), [20_000, 0, 10], [20_000, 20_000, 20_000])
    assert np.isfinite(agent.information()[["regret", "gain", "p_best"]]).all(axis=None)
    assert agent.probabilities()[0] == pytest.approx(1) and agent.choose(available=[1]).arm == 1


@pytest.mark.parametrize("information", [None, "best_arm"])
def test_it_still_explores_when_every_draw_names_one_arm(information):
    """The first arm is known. The second is best with a chance of Φ(-4), which 1,024 draws do not show."""

    def model(arm, reward=None):
        unknown = numpyro.sample("unknown", dist.Normal(0.0, 1.0))
        numpyro.sample("reward", dist.Normal(jnp.array([4.0, 0.0])[arm] + arm * unknown, 1.0), obs=reward)

    agent = bb.Agent(model, 2, IDS(information))
    table, excess = agent.information(), stats.norm.pdf(4) - 4 * stats.norm.sf(4)
    assert table["p_best"].tolist() == [1, 0]
    assert 0.2 < table["probability"][1] / (excess / 4) < 5
    agent.update(0, 4.0)  # It teaches nothing, and still brings new draws
    assert 0 < agent.probabilities()[1] != table["probability"][1]


def test_a_context_of_zeros_leaves_equal_arms():
    agent = bb.Agent(bb.models.GaussianLinear(), 3, IDS())
    agent.update(0, 1.0, np.ones(2))
    np.testing.assert_allclose(agent.probabilities(np.zeros(2)), 1 / 3)


def test_a_revealing_arm_settles_everything_in_one_step():
    arms = 21
    agents = {"IDS": bb.Agent(revealing, arms, IDS()), "TS": bb.Agent(revealing, arms)}
    regret = bb.simulate(bb.Environment(revealing, arms), agents, 25, 128).regret
    assert (regret.sel(agent="IDS", round=25) == regret.sel(agent="IDS", round=1)).all()
    assert (regret.sel(agent="IDS") < 1).all()
    # Thompson sampling tries the 20 candidates in a random order.
    thompson = regret.sel(agent="TS", round=25).values
    assert abs(thompson.mean() - 19 / 2) < 3 * stats.sem(thompson)


def test_a_sparse_model_is_searched_by_halves():
    model, features = sparse(8)
    agents = {"IDS": bb.Agent(model, len(features), IDS()), "TS": bb.Agent(model, len(features))}
    result = bb.simulate(bb.Environment(model, len(features), features=features), agents, 10, 64)
    assert (result.regret.sel(agent="IDS", round=10) == result.regret.sel(agent="IDS", round=3)).all()
    thompson = result.summary().loc["TS"]
    assert thompson["difference"] > 3 * thompson["difference_se"]


def two_rooms(arm, context, reward=None):
    """In room 0 the first arm is surely best, but the second shows which is best in room 1."""
    side = numpyro.sample("side", dist.Bernoulli(0.5))
    rates = jnp.array([[[0.5, 0.0], [0.6, 0.4]], [[0.5, 0.49], [0.4, 0.6]]])
    numpyro.sample(
        "reward", dist.Normal(rates[side, context["room"], arm], jnp.array([0.05, 5.0])[context["room"]]), obs=reward
    )


def test_contextual_ids_buys_what_other_contexts_need():
    myopic, farsighted = (
        bb.Agent(two_rooms, 2, IDS(contexts=contexts), levels={"room": 2}) for contexts in (None, {"room": [0, 1]})
    )
    assert myopic.probabilities({"room": 0}).tolist() == [1, 0]
    table = farsighted.information({"room": 0})
    np.testing.assert_allclose(table[["regret", "gain"]], [[0, 0], [0.255, np.log(2)]], atol=1e-4)
    # Two of its three contexts are room 0. Room 1 costs 0.1 and teaches next to nothing.
    assert table["probability"][1] == pytest.approx(0.1 / (2 * 0.255), rel=0.01)


@pytest.mark.parametrize(
    ("contexts", "complaint"), [({"room": [0, 2]}, "row 1"), ({"hall": [0]}, "'room'"), ({"room": [0.5]}, "whole")]
)
def test_contexts_that_do_not_fit_the_model_are_refused(contexts, complaint):
    with pytest.raises(bb.InputError, match=complaint):
        bb.Agent(two_rooms, 2, IDS(contexts=contexts), levels={"room": 2}).choose({"room": 0})


def test_it_learns_a_hierarchy_with_heavy_tails_from_a_pool_of_draws():
    def model(n_arms, arm, reward=None):
        spread = numpyro.sample("spread", dist.LogNormal(0.0, 0.3))
        effect = numpyro.sample("effect", dist.Normal(0.0, 1.0).expand([n_arms]))
        numpyro.sample("reward", dist.StudentT(2.0, spread * effect[arm], 0.5), obs=reward)

    agent, played = bb.Agent(model, 3, IDS()), []
    for noise in 0.5 * np.random.default_rng(0).standard_t(2, 60):
        played.append(agent.choose().arm)
        agent.update(played[-1], [-0.5, 1.0, 0.0][played[-1]] + noise)
    assert agent.inference == bb.SequentialMonteCarlo() and played[30:].count(1) >= 27


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: IDS("entropy"), "information must be"),
        (lambda: IDS(exponent=0.5), "exponent"),
        (lambda: IDS(exponent=float("nan")), "exponent"),
        (lambda: IDS(draws=1), "draws"),
        (lambda: IDS(contexts=[]), "rows"),
        (lambda: IDS(contexts=[[np.nan]]), "finite"),
        (lambda: IDS(contexts={"room": ["hall"]}), "numbers"),
        (lambda: bb.Agent(clicks, 3, IDS(contexts=[[1.0]])).choose(), "reads no context"),
        (lambda: bb.Agent(clicks, 3).information(), "InformationDirectedSampling"),
        (lambda: IDS().init(10_001), "10,000"),
    ],
)
def test_bad_settings_are_refused(call, complaint):
    with pytest.raises(bb.InputError, match=complaint):
        call()
