"""Deciding, learning and looking, as a user does them."""

import copy
import enum

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesbandit as bb
from models.clicks import model as clicks
from models.linear import model as linear

ARMS = ["a", "b", "c"]
LEVELS = {"region": ["north", "south"]}
Colour = enum.Enum("Colour", "RED GREEN BLUE")


def regional(n_arms, n_region, arm, context, reward=None):
    slope = numpyro.sample("slope", dist.Normal().expand([n_region, n_arms]))
    numpyro.sample("reward", dist.Normal(slope[context["region"], arm] * context["spend"], 1.0), obs=reward)


def shared(features, reward=None):
    weights = numpyro.sample("weights", dist.Normal().expand([2]))
    numpyro.deterministic("total", jnp.sum(weights))
    numpyro.sample("reward", dist.Normal(features @ weights, 1.0), obs=reward)


def taught(seed=0):
    """An agent whose posteriors are Beta(4, 2), Beta(2, 2) and Beta(1, 3)."""
    agent = bb.Agent(clicks, ARMS, seed=seed)
    agent.update(list("aaaabbcc"), [1, 1, 1, 0, 1, 0, 0, 0])
    return agent


POSTERIORS = stats.beta([4, 2, 1], [2, 2, 3])


def chance_of_being_best(arm):
    return integrate.quad(lambda x: POSTERIORS.pdf(x)[arm] * np.delete(POSTERIORS.cdf(x), arm).prod(), 0, 1)[0]


P_BEST = np.array([chance_of_being_best(arm) for arm in range(3)])


def ridge(rows, rewards):
    return np.linalg.solve(np.eye(rows.shape[1]) + rows.T @ rows, rows.T @ rewards)


def play(agent, rounds, between=lambda decision: None):
    arms = []
    for t in range(rounds):
        decision = agent.choose()
        between(decision)
        agent.observe(decision, t % 3 == 0)
        arms.append(decision.arm)
    return arms


def test_summary_matches_the_beta_posteriors():
    table = taught().summary()
    assert table.index.tolist() == ARMS and table["count"].tolist() == [4, 2, 2]
    expected = [POSTERIORS.mean(), POSTERIORS.ppf(0.025), POSTERIORS.ppf(0.975)]
    np.testing.assert_allclose(table[["value", "lower", "upper"]].T, expected, atol=1e-8)
    best = integrate.quad(lambda x: 1 - POSTERIORS.cdf(x).prod(), 0, 1)[0]
    np.testing.assert_allclose(table["p_best"], P_BEST, atol=4 * 0.5 / 128)
    np.testing.assert_allclose(table["expected_loss"], best - POSTERIORS.mean(), atol=4 * 0.3 / 128)


def test_thompson_sampling_plays_each_arm_with_its_chance_of_being_best():
    agent = taught()
    for arms in (list(agent.choose_many(n=2000).arm), [agent.choose().arm for _ in range(2000)]):
        assert stats.chisquare([arms.count(arm) for arm in ARMS], 2000 * P_BEST).pvalue > 1e-3
    np.testing.assert_allclose(agent.probabilities(), P_BEST, atol=4 * 0.5 / 128)


def test_posterior_holds_draws_of_each_site():
    draws = taught().posterior(2000)["posterior"]["rate"]
    assert draws.dims[:2] == ("chain", "draw") and draws.shape == (1, 2000, 3)
    assert stats.kstest(POSTERIORS.cdf(draws.values).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    "arms",
    [3, np.int64(3), [2, 0, 1], [9.5, 12.0, 1e9], np.array(ARMS), pd.Series(ARMS, [2, 1, 0]), range(5, 8), list(Colour),
     [("red", 1), ("red", 2), ("blue", 1)], [None, "1", 1], dict.fromkeys(ARMS).keys(), (10**30, 0, -1),
     pd.date_range("2030-01-01", periods=3, unit="ns"), pd.Categorical(ARMS)],
    ids=lambda arms: type(arms).__name__,
)  # fmt: skip
def test_labels_come_back_as_they_were_given(arms):
    labels = list(arms) if hasattr(arms, "__len__") else [0, 1, 2]
    agent = bb.Agent(clicks, arms)
    assert agent.arms == labels
    for label in labels:
        assert agent.choose(available=[label]).arm == label
    batch = agent.choose_many(n=4, available=labels[1:2])
    assert list(batch.arm) == [decision.arm for decision in batch] == [labels[1]] * 4
    agent.update(batch.arm, [1, 1, 0, 1])
    agent.update(labels[2], 0)
    agent.update(arms if hasattr(arms, "__len__") else labels, [1, 1, 1])
    np.testing.assert_allclose(agent.summary()["value"], [2 / 3, 5 / 7, 2 / 4])


def test_the_seed_fixes_the_decisions():
    assert play(taught(1), 40) == play(taught(1), 40) != play(taught(2), 40)
    assert play(taught(None), 60) != play(taught(None), 60)


def test_looking_changes_no_decision():
    agent = taught()

    def look(decision):
        return decision.probability, agent.summary(), agent.probabilities(), agent.posterior(2000), agent.explain()

    assert play(agent, 15, look) == play(taught(), 15)


def test_a_deep_copy_goes_on_alike_and_apart():
    agent = taught()
    play(agent, 5)
    twin = copy.deepcopy(agent)
    assert play(twin, 30) == play(agent, 30)
    assert twin.summary().equals(agent.summary())


def test_probability_is_that_of_the_moment_of_choosing_however_late_it_is_read():
    def decide(read_at_once):
        agent, decisions = taught(), []
        for size in (1, 3, 300, 1500, 2):
            decisions += [agent.choose(), agent.choose_many(n=3)]
            if read_at_once:
                _ = [decision.probability for decision in decisions]
            agent.update(np.resize(ARMS, size), np.arange(size) % 2)
        return decisions

    early, late = (np.hstack([decision.probability for decision in decide(now)]) for now in (True, False))
    np.testing.assert_array_equal(early, late)
    first = decide(False)[0]
    assert first.probability == pytest.approx(P_BEST[ARMS.index(first.arm)], abs=4 * 0.5 / 45)


def test_probability_is_never_zero():
    agent = bb.Agent(clicks, ARMS)
    agent.update(["a"] * 20_000 + ["b"] * 20_000, [1] * 20_000 + [0] * 20_000)
    batch = agent.choose_many(n=200_000)
    rare = batch.arm == "c"  # It wins once in 20,000 draws
    assert rare.any() and (batch.probability[rare] > 0).all() and (batch.probability[rare] < 0.002).all()


def test_available_takes_labels_and_masks():
    agent = taught()
    for available in (["c", "b"], {"b", "c"}, np.array(["b", "c"]), [False, True, True], np.array([0, 1, 1], bool)):
        assert set(agent.choose_many(n=100, available=available).arm) == {"b", "c"}
        assert agent.probabilities(available=available)[0] == 0
    only = agent.choose(available="c")
    assert (only.arm, only.probability) == ("c", 1.0)
    batch = agent.choose_many(available=np.eye(3, dtype=bool)[[2, 0, 1, 1]])
    assert batch.arm.tolist() == list("cabb") and batch.probability.tolist() == [1] * 4


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(["one", "slice", "log"])), max_size=12), st.randoms())
def test_rewards_count_once_in_any_order_and_by_any_route(rows, random):
    agent = bb.Agent(clicks, ARMS)
    batch, counts = agent.choose_many(n=12), np.ones((3, 2))
    for i, (reward, route) in zip(random.sample(range(12), len(rows)), rows, strict=True):
        if route == "log":
            agent.update(batch.arm[i], reward)
        else:
            agent.observe(*((batch[i], reward) if route == "one" else (batch[i : i + 1], [reward])))
        counts[ARMS.index(batch.arm[i]), int(reward)] += 1
        agent.choose()
    np.testing.assert_allclose(agent.summary()["value"], counts[:, 1] / counts.sum(1))


def test_ids_are_unique_and_empty_batches_are_harmless():
    agent = taught()
    first, batch, last = agent.choose(), agent.choose_many(n=3), agent.choose()
    assert [first.id, *batch.id, last.id] == [0, 1, 2, 3, 4] and batch[-1].id == 3
    nothing = batch[batch.arm == "z"]
    agent.observe(nothing, [])
    agent.update([], [])
    assert nothing.probability.shape == (0,) and agent.summary()["count"].sum() == 8


def test_contexts_are_learned_as_they_were_when_choosing():
    contexts, rewards = np.split(np.random.default_rng(0).normal(size=(30, 3)), [2], axis=1)
    agent, buffer, decisions = bb.Agent(linear, 3), np.empty(2), []
    for context in contexts[:15]:
        buffer[:] = context
        decisions.append(agent.choose(buffer))
    batch = agent.choose_many(contexts[15:].tolist())
    agent.observe(batch, rewards[15:, 0])
    for decision, reward in zip(decisions, rewards[:15, 0], strict=True):
        agent.observe(decision, reward)
    arms = np.array([decision.arm for decision in [*decisions, *batch]])
    expected = [ridge(contexts[arms == arm], rewards[arms == arm, 0]) @ [1, 2] for arm in range(3)]
    np.testing.assert_allclose(agent.summary([1, 2])["value"], expected, atol=1e-8)


def test_a_first_context_of_integers_does_not_round_later_ones():
    agent = bb.Agent(linear, 3)
    agent.choose([1, 0])
    agent.update(0, 1.0, [0.5, 0.0])
    assert agent.summary([0.5, 0])["value"][0] == pytest.approx(0.25 / 1.25)


@pytest.mark.parametrize("form", ["dict", "frame", "categorical", "objects", "dict rows", "series rows", "frame rows"])
def test_tables_with_levels(form):
    log = pd.DataFrame({"note": "unread", "spend": [1.0, 2.0, 3.0], "region": ["south", "north", "south"]}, [7, 8, 9])
    table = {
        "dict": log.to_dict("list"),
        "frame": log,
        "categorical": log.astype({"region": "category", "spend": "Int64"}),
        "objects": log.astype(object),
        "dict rows": log.to_dict("records"),
        "series rows": [row for _, row in log.iterrows()],
        "frame rows": [log.loc[[i]] for i in log.index],
    }[form]
    agent = bb.Agent(regional, ARMS, levels=LEVELS)
    if form.endswith("rows"):
        for row in table:
            agent.observe(agent.choose(row, available="b"), 2.0)
    else:
        agent.observe(agent.choose_many(table, available="b"), pd.Series([2.0] * 3))
    np.testing.assert_allclose(agent.summary({"region": "south", "spend": 1})["value"], [0, 8 / 11, 0], atol=1e-8)
    np.testing.assert_allclose(agent.summary({"spend": 1, "region": "north"})["value"], [0, 4 / 5, 0], atol=1e-8)


@pytest.mark.parametrize("fixed", [True, False])
def test_features_come_from_the_table_or_the_call(fixed):
    rng = np.random.default_rng(1)
    table, by_row, rewards = rng.normal(size=(3, 2)), rng.normal(size=(4, 3, 2)), rng.normal(size=12)
    agent = bb.Agent(shared, 3, features=table if fixed else None)
    passed = None if fixed else table
    varied, same, one = (
        agent.choose_many(features=by_row),
        agent.choose_many(n=4, features=passed),
        agent.choose(features=passed),
    )
    agent.observe(varied, rewards[:4])
    agent.observe(same, rewards[4:8])
    agent.observe(one, rewards[8])
    agent.update([0, 2], rewards[9:11], features=None if fixed else table[[0, 2]])
    agent.update(1, rewards[11], features=[5.0, 1.0])
    rows = np.vstack([by_row[range(4), varied.arm], table[[*same.arm, one.arm, 0, 2]], [5.0, 1.0]])
    np.testing.assert_allclose(agent.summary(features=passed)["value"], table @ ridge(rows, rewards), atol=1e-8)
    draws = agent.posterior(10)["posterior"]
    np.testing.assert_allclose(draws["total"], draws["weights"].values.sum(-1))


def test_explain_and_inference_wait_for_the_shape_of_the_context():
    agent = bb.Agent(linear, 3)
    assert agent.inference is None and "shape of its context" in agent.explain()
    with pytest.raises(bb.InputError, match="Call choose or update first"):
        agent.posterior()
    agent.update(0, 1.0, [1.0, 2.0])
    assert agent.inference == bb.Conjugate() and "Proved" in agent.explain() and "rows=1" in repr(agent)
    assert "as requested" in bb.Agent(clicks, 3, inference=bb.Conjugate()).explain()


def test_a_second_agent_compiles_nothing(compilations):
    play(taught(), 3)
    compilations.clear()
    play(taught(seed=9), 200)
    assert compilations == []
