"""Reading a model leaves the user's JAX, NumPyro and function as they were."""

import functools
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from spellings import line, read

import bayesbandit as bb

IN_GLOBAL, IN_METHOD, IN_JIT = (np.array([0.1, -0.1]) for _ in range(3))
settings = types.ModuleType("settings")
settings.table = np.array([0.1, -0.1])


def add_table(x):
    return x + settings.table


@jax.jit
def add_compiled(x):
    return x + IN_JIT


def scattered_model():
    """A model that keeps float64 arrays in every place where users do."""
    enclosed = np.array([0.1, -0.1])

    class Model:
        in_class = np.array([0.1, -0.1])

        def __init__(self):
            self.attribute = np.array([0.1, -0.1])
            self.nested = {"tables": [np.array([0.1, -0.1])]}

        def shift(self, w):
            return w + IN_METHOD + self.in_class + self.attribute + self.nested["tables"][0]

        def __call__(self, arm, bound, reward=None, default=np.array([0.1, -0.1])):  # noqa: B008
            w = numpyro.sample("w", dist.Normal(IN_GLOBAL, 1.0).to_event(1))
            mean = add_compiled(add_table(self.shift(w))) + enclosed + default + bound
            numpyro.sample("reward", dist.Normal(mean[arm], 1.0), obs=reward)

    return functools.partial(Model(), bound=np.array([0.1, -0.1]))


def test_the_users_mcmc_works_before_and_after_ours():
    model, arm, reward = scattered_model(), np.arange(6) % 2, np.arange(6.0)
    expected = (np.array([1.0, -1.0]) + np.bincount(arm, reward)) / 4  # Ten tables make the prior mean ±1

    def ours():
        agent = bb.Agent(model, arms=2)
        agent.update(arm, reward)
        return agent

    def theirs():
        mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=500, progress_bar=False)
        mcmc.run(jax.random.key(0), arm=arm, reward=reward)
        assert mcmc.get_samples()["w"].dtype == jnp.float32
        np.testing.assert_allclose(mcmc.get_samples()["w"].mean(0) + np.array([0.9, -0.9]), expected, atol=0.15)
        return mcmc

    kept = [ours(), theirs(), ours()]  # JAX's memory of an array lasts as long as something compiled holds it
    np.testing.assert_allclose(kept[-1].summary()["value"], expected, rtol=1e-12)


IN_DISTRIBUTION = np.array([0.5, 1.5])


class Averaged(dist.Normal):
    def log_prob(self, value):
        return super().log_prob((value[..., None] * IN_DISTRIBUTION).mean(-1))


def test_a_distribution_of_the_users_own_may_hold_an_array():
    def model(reward=None):
        numpyro.sample("reward", Averaged(numpyro.sample("w", dist.Normal()), 1.0), obs=reward)

    theirs = jax.jit(lambda y: numpyro.infer.util.log_density(model, (y,), {}, {"w": 0.0})[0])
    before = theirs(np.ones(2))
    agent = bb.Agent(model, 1, bb.policies.Greedy(), bb.Laplace())
    agent.update(0, 3.0)
    assert agent.summary()["value"][0] == pytest.approx(1.5, abs=0.06)
    assert theirs(np.ones(3)) - before == pytest.approx(-0.5 - np.log(2 * np.pi) / 2, abs=1e-5)


def test_importing_and_playing_change_no_global_setting():
    script = """
import os, jax, numpyro
def settings():
    return dict(jax.config.values), dict(os.environ), numpyro.distributions.Distribution._validate_args
before = settings()
import bayesbandit as bb
agent = bb.Agent(bb.models.BetaBernoulli(), arms=2)
agent.observe(agent.choose(), 1)
assert settings() == before and not numpyro.primitives._PYRO_STACK
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_changed_global_changes_the_next_agent_alone(compilations):
    def model(arm, reward=None):
        w = numpyro.sample("w", dist.Normal(prior_mean, 1.0).to_event(1))
        numpyro.sample("reward", dist.Normal(w[arm], 1.0), obs=reward)

    def values():
        return list(bb.Agent(model, arms=2).summary()["value"])

    prior_mean = np.array([1.0, 2.0])
    first = bb.Agent(model, arms=2)
    prior_mean[0] = 5.0
    assert list(first.summary()["value"]) == [1.0, 2.0]
    assert values() == [5.0, 2.0]
    prior_mean = np.array([1.0, 2.0])
    compilations.clear()
    assert values() == [1.0, 2.0]
    assert not compilations


@pytest.mark.parametrize(
    "shift",
    [
        lambda w, table: jax.nn.softplus(w + table),
        lambda w, table: jax.lax.cond(w[0] > 0, jax.jit(lambda w: w + table), lambda w: w, w),
    ],
    ids=["custom derivative", "jitted inside a branch"],
)
def test_programs_are_equal_just_when_their_constants_are(shift):
    def program(last):
        return read(line(lambda s: shift(s.w, np.array([0.0, 1.0, 2.0, last]))[s.arm]))

    assert program(3.0) == program(3.0) != program(4.0)
