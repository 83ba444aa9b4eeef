"""Natural spellings of conjugate models are proved, and the posterior that follows is the model's own."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import spellings
from jax.nn import one_hot
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats
from spellings import ARM, ARMS, COLUMNS, FEATURES, ROWS, beta, coin, context_of, gamma, given, model_of, normal, read

import bayesbandit as bb
from bayesbandit.contracts import Row
from bayesbandit.numerics.compilation import run_once
from bayesbandit.program.counting import Counting

PRICES = np.array([1.0, 2.0, 3.5, 5.0])
LOOKS = np.array([[1.0, 0.2], [0.3, -1.0], [0.0, 2.0], [1.5, 0.5]])
COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])
ROOT = np.linalg.cholesky(COVARIANCE)
ORDERED = {"later": np.array([3.0, 0.0]), "earlier": np.array([0.0, -1.0])}


def plates(n_arms, arm, reward=None):
    with numpyro.plate("arms", n_arms):
        p = numpyro.sample("p", dist.Beta(PRICES, 2.0))
    with numpyro.plate("rows", len(arm)):
        numpyro.sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def plate_index(n_arms, arm, context, reward=None):
    w = numpyro.sample("w", normal(n_arms, 2))
    with numpyro.plate("rows", len(arm)) as i:
        numpyro.sample("reward", dist.Normal((w[arm] * jnp.asarray(context)[i]).sum(-1), 0.5), obs=reward)


def scalar_sites(n_arms, arm, reward=None):
    p = jnp.stack([numpyro.sample(f"p{i}", dist.Beta(1.0 + i, 2.0)) for i in range(n_arms)])
    numpyro.sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def counted_levels(n_arms, n_g, arm, context, clicked=None):
    with numpyro.plate("groups", n_g, dim=-2), numpyro.plate("arms", n_arms):
        p = numpyro.sample("p", dist.Uniform())
    numpyro.sample("click", dist.Bernoulli(p[context["g"], arm]), obs=clicked)


def integer_context(n_arms, arm, context, reward=None):
    p = numpyro.sample("p", beta(3, n_arms))
    numpyro.sample("reward", dist.Bernoulli(p[context, arm]), obs=reward)


def code_in_a_float_matrix(n_arms, arm, context, reward=None):
    w = numpyro.sample("w", normal(3, n_arms))
    numpyro.sample("reward", dist.Normal(w[context[:, 0].astype(int), arm] * context[:, 1], 1.0), obs=reward)


def centred(n_arms, arm, reward=None):
    mu = numpyro.sample("mu", dist.Normal(1.0, 2.0))
    with numpyro.plate("arms", n_arms):
        w = numpyro.sample("w", dist.Normal(mu, 0.5))
    numpyro.sample("reward", dist.Normal(w[arm], 0.7), obs=reward)


def line(mean, noise=lambda s: 0.7, **priors):
    return spellings.line(mean, noise, **priors or {"w": normal(ARMS, 2, loc=0.3, scale=1.5)})


def per_arm(s):
    return (s.w[s.arm] * s.x).sum(-1)


def root_of_v(s):
    return jnp.sqrt(s.v)


PROVED = {
    "plates": plates,
    "scalar sites": scalar_sites,
    "levels and a named outcome": given(("g",), counted_levels),
    "integer context": given(COLUMNS["g"], integer_context),
    "one_hot @ p": coin(lambda s: one_hot(s.arm, ARMS) @ s.p),
    "comparison mask": coin(lambda s: ((s.arm[:, None] == jnp.arange(ARMS)) * s.p).sum(-1)),
    "take": coin(lambda s: jnp.take(s.p, s.arm)),
    "take_along_axis": coin(lambda s: jnp.take_along_axis(s.p[s.g], s.arm[:, None], 1)[:, 0], beta(3, ARMS)),
    "where": coin(lambda s: jnp.where(s.arm == 0, s.q, s.p), beta(), q=dist.Beta(1.0, 3.0)),
    "arms that share a rate": coin(lambda s: s.p[s.arm // 2]),
    "group alone": coin(lambda s: s.p[s.g], beta(3)),
    "flat cell": coin(lambda s: s.p[s.g * ARMS + s.arm], beta(3 * ARMS)),
    "threshold on the context": coin(lambda s: s.p[s.arm, (s.e > 1).astype(int)], beta(ARMS, 2)),
    "where on the context": coin(lambda s: jnp.where(s.h == 1, s.p[s.arm], jnp.where(s.e > 1, s.p[0], s.q)), q=beta()),
    "one_hot of a group": coin(lambda s: (one_hot(s.g, 3) * s.p[s.arm]).sum(-1), beta(ARMS, 3)),
    "pricing": coin(lambda s: s.p[s.arm], value=lambda s: PRICES[s.arm] * s.p[s.arm]),
    "binomial": given(("trials",), model_of(lambda s: dist.Binomial(s.trials, s.p[s.arm]), p=beta(ARMS))),
    "poisson exposure": model_of(lambda s: dist.Poisson(s.r[s.arm] * s.e), r=gamma(ARMS)),
    "exponential": model_of(
        lambda s: dist.Exponential(s.r[s.h, s.arm] / s.e), r=dist.Exponential(PRICES).expand([2, 4])
    ),
    "dirichlet": model_of(
        lambda s: dist.Categorical(s.p[s.arm]),
        value=lambda s: s.p[s.arm] @ PRICES[:3],
        p=dist.Dirichlet(PRICES[:3]).expand([ARMS]),
    ),
    "plate index": plate_index,
    "code in a float matrix": given(np.c_[COLUMNS["g"], COLUMNS["e"]], code_in_a_float_matrix),
    "all arms, then pick": line(lambda s: (s.x @ s.w.T)[s.rows, s.arm]),
    "pick with NumPy's arange": line(lambda s: (s.x @ s.w.T)[np.arange(s.n), s.arm]),
    "einsum": line(lambda s: jnp.einsum("na,ad,nd->n", one_hot(s.arm, ARMS), s.w, s.x)),
    "vmap": line(lambda s: jax.vmap(lambda a, x: s.w[a] @ x)(s.arm, s.x)),
    "squeeze": line(lambda s: (s.x[:, None, :] @ s.w[s.arm][:, :, None]).squeeze()),
    "design by scatter": line(
        lambda s: jnp.zeros((s.n, ARMS, 2)).at[s.rows, s.arm].set(s.x).reshape(s.n, -1) @ s.w.ravel()
    ),
    "offsets and row-wise noise": line(lambda s: 2 - per_arm(s) / 3 + jnp.sin(s.e), lambda s: s.e * PRICES[s.arm]),
    "branch on the context": line(lambda s: jnp.where(s.e > 1, s.w[s.arm, 0], 1 - s.w[s.arm, 1])),
    "several tags": given(("tags",), line(lambda s: s.w[s.tags, 0].sum(-1) + s.w[s.arm, 1])),
    "reference arm": line(lambda s: jnp.append(0.0, s.w)[s.arm] + s.b, w=normal(ARMS - 1), b=normal()),
    "zero past the end": line(lambda s: s.w.at[np.arange(ARMS)].get(mode="fill", fill_value=0)[s.arm], w=normal(2)),
    "dict in its own order": line(lambda s: (s.x * next(iter(ORDERED.values()))) @ s.w, w=normal(2)),
    "table by arm, covariance": line(lambda s: LOOKS[s.arm] @ s.w, w=dist.MultivariateNormal(PRICES[:2], COVARIANCE)),
    "features, precision": line(lambda s: s.f @ s.w, w=dist.MultivariateNormal(0.0, precision_matrix=COVARIANCE)),
    "root": line(per_arm, w=dist.MultivariateNormal(LOOKS, scale_tril=ROOT)),
    "low rank": line(lambda s: s.w[s.arm], w=lambda s: dist.LowRankMultivariateNormal(PRICES, LOOKS, PRICES)),
    "matrix normal": line(
        lambda s: (s.w[s.arm, s.h] * s.x).sum(-1),
        w=dist.MatrixNormal(COVARIANCE, ROOT, ROOT * PRICES[:2]).expand([ARMS]),
    ),
    "random walk": line(lambda s: s.w[s.arm], w=dist.GaussianRandomWalk(0.4, ARMS)),
    "cumsum of steps": line(lambda s: jnp.cumsum(s.w)[s.arm], w=normal(ARMS)),
    "centred": centred,
    "reparametrised": numpyro.handlers.reparam(centred, {"w": LocScaleReparam(0.0)}),
    "non-centred": line(lambda s: ((s.mu + 0.5 * s.z)[s.arm] * s.x).sum(-1), mu=normal(2), z=normal(ARMS, 2)),
    "three levels": line(
        lambda s: s.w[s.g, s.arm],
        top=normal(loc=1.0),
        mu=lambda s: normal(ARMS, loc=2 * s.top - 1),
        w=lambda s: normal(3, ARMS, loc=s.mu, scale=PRICES),
    ),
    "crossed effects": line(lambda s: s.a[s.arm] + s.b[s.g] + s.f @ s.c, a=normal(ARMS), b=normal(3), c=normal(2)),
    "one variance": line(
        lambda s: per_arm(s) + s.b,
        lambda s: root_of_v(s) * s.e,
        v=dist.InverseGamma(3.0, 2.0),
        b=lambda s: normal(loc=1.0, scale=s.v**0.5),
        w=lambda s: dist.MultivariateNormal(LOOKS, s.v * COVARIANCE),
    ),
    "one precision": line(
        lambda s: s.x @ s.w,
        lambda s: 1 / root_of_v(s),
        v=gamma(),
        w=lambda s: dist.MultivariateNormal(jnp.ones(2), precision_matrix=s.v * COVARIANCE),
    ),
    "a variance per arm": line(
        per_arm,
        lambda s: root_of_v(s)[s.arm],
        v=dist.InverseGamma(PRICES, 2.0),
        w=lambda s: normal(ARMS, 2, loc=0.5, scale=2 * root_of_v(s)[:, None]),
    ),
    "a precision per arm, covariance": line(
        per_arm,
        lambda s: s.v[s.arm] ** -0.5,
        v=gamma(ARMS),
        w=lambda s: dist.MultivariateNormal(LOOKS, COVARIANCE / s.v[:, None, None]),
    ),
    "built-in rates": bb.models.BetaBernoulli(PRICES, 0.5),
    "built-in regression": bb.models.GaussianLinear(0.5, 2.0, COVARIANCE, PRICES, (3.0, 2.0)),
}


def counts_log_density(structure, state, latents):
    entries = np.concatenate([np.ravel(x) for x in latents.values()]).reshape(state.shape[1], -1)
    if structure.family == "Dirichlet":
        return sum(map(stats.dirichlet.logpdf, entries, state.T))
    if structure.family == "Beta":
        return stats.beta.logpdf(entries[:, 0], *state).sum()
    return stats.gamma.logpdf(entries[:, 0], state[0], scale=1 / state[1]).sum()


def gaussian_log_density(structure, state, latents):
    """Up to a constant. The state maps standard normal noise to the latents, so solve for that noise."""
    (local, shared), variance = state.gaussian, structure.variance
    block_of, slot_of, _, size, _ = structure.partition
    vector = np.concatenate([np.ravel(latents[name]) for name in structure.coordinates.shapes])
    total, variances = 0.0, np.ones(1)
    if variance:
        drawn, (shape, rate) = np.ravel(latents[variance.site.name]), state.variances
        is_precision = variance.site.family != "InverseGamma"
        variances = 1 / drawn if is_precision else drawn
        law = stats.gamma(shape, scale=1 / rate) if is_precision else stats.invgamma(shape, scale=rate)
        total += law.logpdf(drawn).sum()
    common = np.append(vector[block_of < 0], 1.0)
    if shared is not None:
        noise = np.linalg.solve(shared[:, :-1], common[:-1] - shared[:, -1])
        total += stats.norm.logpdf(noise, scale=variances[0] ** 0.5).sum()
    for block, part in enumerate(() if local is None else local):
        slots = slot_of[block_of == block]
        noise = np.linalg.solve(part[np.ix_(slots, slots)], vector[block_of == block] - part[slots, size:] @ common)
        total += stats.norm.logpdf(noise, scale=variances[variance.of_block[block] if variance else 0] ** 0.5).sum()
    return total


def points_in_support(site, rng):
    shape = (4, *site.data.shape)
    if site.family == "Dirichlet":
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    return rng.normal(size=shape) if "Normal" in site.family else rng.uniform(0.1, 0.9, shape)


@pytest.mark.parametrize("name", PROVED)
def test_posterior_is_proportional_to_numpyros_joint_density(name):
    model, rng = PROVED[name], np.random.default_rng(1)
    program = read(model)
    (site,) = program.observed.values()
    continuous = site.family in ("Normal", "Exponential")
    reward = (
        rng.gamma(2.0, size=ROWS) if continuous else rng.integers(2 if "Bernoulli" in site.family else 3, size=ROWS)
    )
    rows = Row(ARM, context_of(model), FEATURES, reward)
    supplied = rows._asdict() | {"n_arms": ARMS, "n_g": 3, "clicked": reward}
    arguments = {key: supplied[key] for key in inspect.signature(model).parameters if key != "counts"}
    points = {key: points_in_support(latent, rng) for key, latent in program.latents.items()}

    def both():
        state, _ = jax.lax.scan(lambda state, row: (posterior.update(state, row), None), posterior.init(), rows)
        return state, jax.vmap(lambda latents: log_density(model, (), arguments, latents)[0])(
            jax.tree.map(jnp.asarray, points)
        )

    with jax.enable_x64(True):
        posterior = bb.Conjugate().bind(program)
        state, joint = run_once(both)
    exact = counts_log_density if isinstance(posterior.structure, Counting) else gaussian_log_density
    gaps = joint - [exact(posterior.structure, state, {k: v[i] for k, v in points.items()}) for i in range(4)]
    assert np.ptp(joint) > 0.1
    assert np.ptp(gaps) < 1e-9 * np.ptp(joint)
