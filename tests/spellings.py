"""A compact way to write many small models, and rows to read them with."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesbandit.program.graph import Source
from bayesbandit.program.reading import read_program

ARMS, ROWS = 4, 23
LEVELS = {"g": 3, "h": 2}

_rng = np.random.default_rng(0)
ARM = _rng.integers(ARMS, size=ROWS)
COLUMNS = {
    "x": _rng.normal(size=(ROWS, 2)),
    "g": _rng.integers(3, size=ROWS),
    "h": _rng.integers(2, size=ROWS),
    "tags": _rng.integers(3, size=(ROWS, 2)),
    "trials": _rng.integers(3, 9, size=ROWS),
    "e": _rng.uniform(0.5, 2.0, size=ROWS),
}
FEATURES = _rng.normal(size=(ROWS, 2))


def normal(*shape, loc=0.0, scale=1.0):
    return dist.Normal(loc, scale).expand(shape).to_event(len(shape))


def beta(*shape):
    return dist.Beta(2.0, 0.75).expand(shape).to_event(len(shape))


def gamma(*shape):
    return dist.Gamma(2.0, 0.7).expand(shape).to_event(len(shape))


def model_of(likelihood, value=None, obs=lambda s: s.reward, **priors):
    """Each part is a function of a namespace: the columns, `arm`, `n`, `rows`, and the latents so far."""

    def model(arm, context, features, reward=None):
        s = SimpleNamespace(arm=arm, n=len(arm), rows=jnp.arange(len(arm)), f=features, reward=reward, **context)
        for name, prior in priors.items():
            prior = prior if isinstance(prior, dist.Distribution) else prior(s)
            setattr(s, name, numpyro.sample(name, prior))
        if value:
            numpyro.deterministic("value", value(s))
        numpyro.sample("reward", likelihood(s), obs=obs(s))

    model.columns = {name: COLUMNS[name] for name in ("x", "g", "h", "e")}
    return model


def coin(probability, p=None, **others):
    return model_of(lambda s: dist.Bernoulli(probability(s)), p=p or beta(ARMS), **others)


def line(mean=lambda s: s.w[s.arm], noise=lambda s: 0.7, **parts):
    parts = parts if "w" in parts else parts | {"w": normal(ARMS)}
    return model_of(lambda s: dist.Normal(mean(s), noise(s)), **parts)


def given(context, model):
    """`model`, to be read with this context: an array, or the names of some columns."""
    model.columns = {name: COLUMNS[name] for name in context} if isinstance(context, tuple) else context
    return model


def context_of(model):
    return getattr(model, "columns", COLUMNS["x"])


def read(model, arms=ARMS):
    context = context_of(model)
    columns = context if isinstance(context, dict) else {None: context}
    example = {Source("context", name): column for name, column in columns.items()} | {Source("features"): FEATURES}
    with jax.enable_x64(True):
        return read_program(model, arms, example, LEVELS)
