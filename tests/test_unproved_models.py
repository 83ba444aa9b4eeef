"""Near misses are never taken as conjugate, general models are read, and unsound ones are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax
from spellings import (
    ARM,
    ARMS,
    COLUMNS,
    FEATURES,
    ROWS,
    beta,
    coin,
    context_of,
    gamma,
    given,
    line,
    model_of,
    normal,
    read,
)

import bayesbandit as bb
from bayesbandit.contracts import Row
from bayesbandit.numerics.compilation import run_once
from bayesbandit.program.validity import Validity


class Tempered(dist.Normal):
    def log_prob(self, value):
        return 0.5 * super().log_prob(value)


def with_site(site):
    """Normal means, with one more statement before the reward."""
    return line(lambda s: (site(s), s.w[s.arm])[1])


def varying(noise, scale, v=None):
    return line(
        noise=noise, v=v or dist.InverseGamma(2.0, 2.0).expand([ARMS]), w=lambda s: normal(ARMS, scale=scale(s))
    )


def in_row_plate(statement):
    def site(s):
        with numpyro.plate("rows", s.n):
            statement(s)

    return with_site(site)


def dice(probabilities):
    return model_of(lambda s: dist.Categorical(probabilities(s)), p=dist.Dirichlet(np.ones((ARMS, ARMS))))


NEAR_MISSES = {
    "clip": (line(lambda s: jnp.clip(s.w[s.arm], -1e6, 1e6)), "`clip`"),
    "far threshold": (line(lambda s: s.w[s.arm] + (s.w[s.arm] > 50)), "`gt`"),
    "far branch": (line(lambda s: jnp.where(s.w < 1e9, s.w, 0.0)[s.arm]), "`lt`"),
    "floor": (line(lambda s: s.w[s.arm] + jnp.floor(s.w[s.arm] / 100)), "`floor`"),
    "stop_gradient": (line(lambda s: s.w[s.arm] * lax.stop_gradient(s.w[0])), "stop_gradient"),
    "relu": (line(lambda s: jax.nn.relu(s.w + 100)[s.arm]), "`relu`"),
    "product": (line(lambda s: s.w[s.arm] * s.w[0]), "`mul`"),
    "quotient": (line(lambda s: s.e / s.w[s.arm]), "`div`"),
    "to integer": (line(lambda s: s.w.astype(int)[s.arm] * 1.0), "convert_element_type"),
    "to half precision": (line(lambda s: s.w.astype(jnp.float16)[s.arm]), "convert_element_type"),
    "sorted latents": (line(lambda s: jnp.sort(s.w)[s.arm]), "`sort`"),
    "filled past the end": (line(lambda s: s.w.at[np.arange(2, 6)].get(mode="fill", fill_value=3.0)[s.arm]), "gather"),
    "1 - p": (coin(lambda s: 1 - s.p[s.arm]), "adds a constant"),
    "0.9 p": (coin(lambda s: 0.9 * s.p[s.arm]), "multiple of a latent"),
    "p times data": (coin(lambda s: s.p[s.arm] * (s.e > 1)), "multiple of a latent"),
    "one arm discounted": (coin(lambda s: jnp.where(s.arm == 3, 0.5, 1.0) * s.p[s.arm]), "multiple of a latent"),
    "one arm known": (coin(lambda s: s.p.at[3].set(0.5)[s.arm]), "exactly one latent"),
    "average of rates": (coin(lambda s: (s.p[s.arm] + s.p[0]) / 2), "exactly one latent"),
    "rate as a logit": (model_of(lambda s: dist.Bernoulli(logits=s.p[s.arm]), p=beta(ARMS)), "'p'|BernoulliLogits"),
    "narrow uniform": (coin(lambda s: s.p[s.arm], dist.Uniform(0.0, 0.5).expand([ARMS])), "site 'p'"),
    "learned concentration": (
        model_of(lambda s: dist.Bernoulli(s.p[s.arm]), m=beta(), p=lambda s: dist.Beta(s.m, 1.0).expand([ARMS])),
        "depends on 'm'",
    ),
    "background rate": (model_of(lambda s: dist.Poisson(s.r[s.arm] + 0.1), r=gamma(ARMS)), "adds a constant"),
    "mean for a rate": (model_of(lambda s: dist.Exponential(1 / s.r[s.arm]), r=gamma(ARMS)), "`div`"),
    "categories reversed": (dice(lambda s: s.p[s.arm, ::-1]), "whole Dirichlet vector"),
    "categories across vectors": (dice(lambda s: s.p.T[s.arm]), "whole Dirichlet vector"),
    "log of the reward": (line(obs=lambda s: jnp.log(s.reward)), "`log`"),
    "1 - reward": (coin(lambda s: s.p[s.arm], obs=lambda s: 1 - s.reward), "`sub`"),
    "rounded reward": (line(obs=lambda s: s.reward.astype(int)), "not as it is"),
    "noise reads the reward": (line(noise=lambda s: 1 + s.reward**2), "reads the reward"),
    "factor": (with_site(lambda s: numpyro.factor("penalty", -jnp.abs(s.w).sum())), "'penalty' is a factor"),
    "second site": (with_site(lambda s: numpyro.sample("past", dist.Normal(s.w[0]), obs=1.0)), "'past' is a second"),
    "scale": (numpyro.handlers.scale(line(), 0.5), "is scaled"),
    "mask": (model_of(lambda s: dist.Normal(s.w[s.arm]).mask(s.e > 1), w=normal(ARMS)), "'reward' is masked"),
    "masked prior": (line(w=normal(ARMS).mask(False)), "'w' is masked"),
    "subclassed likelihood": (model_of(lambda s: Tempered(s.w[s.arm]), w=normal(ARMS)), "Tempered"),
    "subclassed prior": (line(w=Tempered(np.zeros(ARMS))), "Tempered"),
    "namesake": (line(w=type("Normal", (Tempered,), {})(np.zeros(ARMS))), "site 'w'"),
    "truncated prior": (line(w=dist.TruncatedNormal(np.zeros(ARMS), low=-50.0)), "site 'w'"),
    "unknown scale": (line(noise=lambda s: s.sigma, sigma=dist.HalfNormal()), "'sigma'"),
    "Gaussian log scale": (line(noise=lambda s: jnp.exp(s.w[0])), "depends on 'w'"),
    "curved hierarchy": (line(m=normal(), w=lambda s: normal(ARMS, loc=jnp.tanh(s.m))), "`tanh`"),
    "variance on the noise only": (varying(lambda s: s.v[s.arm] ** 0.5, lambda s: 1.0), "scale of site 'w'"),
    "variance on the prior only": (varying(lambda s: 1.0, lambda s: s.v**0.5), "scale of site 'reward'"),
    "variance as a scale": (varying(lambda s: s.v[s.arm], lambda s: s.v), "to the power 1/2"),
    "variance with a floor": (varying(lambda s: (s.v[s.arm] + 1e-9) ** 0.5, lambda s: s.v**0.5), "`add`"),
    "precision as a variance": (varying(lambda s: s.v[s.arm] ** 0.5, lambda s: s.v**0.5, gamma(ARMS)), "power -1/2"),
    "mismatched variances": (varying(lambda s: s.v[s.arm] ** 0.5, lambda s: s.v[::-1] ** 0.5), "same element"),
    "variance by group": (varying(lambda s: s.v[s.g] ** 0.5, lambda s: s.v**0.5), "same element"),
    "pooled variances": (varying(lambda s: (s.v[s.arm] + s.v[0]) ** 0.5, lambda s: s.v**0.5), "same element"),
}
NEAR_MISSES["scale"][0].columns = line().columns


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_not_conjugate(name):
    model, cause = NEAR_MISSES[name]
    program = read(model)
    with jax.enable_x64(True), pytest.raises(bb.ModelError, match=cause):
        bb.Conjugate().bind(program)


def renamed(n_arms, arm, prices, reward=None): ...


def no_reward(n_arms, arm): ...


def no_levels(n_arms, n_city, arm, reward=None): ...


def unobserved(n_arms, arm, reward=None):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", beta())))


def site_per_row(arm, reward=None):
    p = numpyro.sample("p", beta())
    for i in range(len(arm) - 1017):
        numpyro.sample(f"reward{i}", dist.Bernoulli(p), obs=reward[i])


def of_data(column):
    return line(lambda s: s.w[s.arm] * column(s))


MIXES = "Site 'reward' combines rows through {}.*rows must be independent.*before passing it"
COUNTS = "Site '{}' depends on the number of rows, or on a row's position.*from its own arm"
REFUSED = {
    "mean over rows": (of_data(lambda s: s.e - s.e.mean()), MIXES.format("`reduce_sum`")),
    "softmax over rows": (of_data(lambda s: jax.nn.softmax(s.e)), MIXES.format("`reduce_max`")),
    "cumsum": (of_data(lambda s: jnp.cumsum(s.e)), MIXES.format("`cumsum`")),
    "sort": (of_data(lambda s: jnp.sort(s.e)), MIXES.format("`sort`")),
    "top_k": (of_data(lambda s: lax.top_k(s.e, s.n)[0]), MIXES.format("`top_k`")),
    "roll": (of_data(lambda s: jnp.roll(s.e, 1)), MIXES.format("`roll")),
    "reversal": (of_data(lambda s: s.e[::-1]), MIXES.format("`rev`")),
    "first row": (of_data(lambda s: s.e[0]), MIXES.format("")),
    "rows picked by arm": (of_data(lambda s: s.e[s.arm]), MIXES.format("`gather`")),
    "previous row": (of_data(lambda s: s.e[s.rows - 1]), MIXES.format("`gather`")),
    "rows reversed by NumPy": (of_data(lambda s: s.e[np.arange(s.n)[::-1]]), MIXES.format("`gather`")),
    "first row overwritten": (of_data(lambda s: lax.dynamic_update_slice(s.e, jnp.ones(1), [0])), MIXES.format("")),
    "whitening": (of_data(lambda s: jnp.linalg.qr(s.x)[0][:, 0]), MIXES.format("`qr`")),
    "moving average": (of_data(lambda s: jnp.convolve(s.e, jnp.ones(3), "same")), MIXES.format("`convolve`")),
    "scan": (of_data(lambda s: lax.scan(lambda c, e: (c + e, c), 0.0, s.e)[1]), MIXES.format("`scan`")),
    "one draw over all rows": (model_of(lambda s: dist.Dirichlet(s.r[s.arm]), r=gamma(ARMS)), MIXES.format("")),
    "division by len": (of_data(lambda s: 1 / s.n), COUNTS.format("reward")),
    "position as data": (of_data(lambda s: s.rows), COUNTS.format("reward")),
    "NumPy position as data": (of_data(lambda s: np.linspace(0, 1, s.n)), COUNTS.format("reward")),
    "prior by len": (line(w=lambda s: normal(ARMS, scale=s.n**-0.5)), COUNTS.format("w")),
    "value over rows": (line(value=lambda s: s.w[s.arm] / s.e.sum()), "Site 'value' combines rows"),
    "latent per row": (line(u=lambda s: normal(s.n)), "'u' has a value for each row.*integrate it out"),
    "site per row": (site_per_row, "a site for each row. Write one site"),
    "factor per row": (in_row_plate(lambda s: numpyro.factor("pull", -(s.w[0] ** 2))), "'pull'.*out of the plate"),
    "column against vector": (line(lambda s: s.w[s.arm, None]), r"'reward' must have one likelihood term.*\(n, 1\)"),
    "Python if": (of_data(lambda s: 1.0 if s.w[0] > 0 else 2.0), r"line \d+ of .*test_unproved.*jnp.where"),
    "NumPy function": (of_data(lambda s: np.log1p(s.e)), r"line \d+ of .*np.log1p.*Use jax.numpy"),
    "unknown argument": (renamed, "`prices`, which the agent cannot supply.*give it a default"),
    "no reward": (no_reward, "Add `reward=None`"),
    "no levels": (no_levels, "levels={'city'"),
    "reward not observed": (unobserved, "no sample site has obs=reward"),
    "value by arm": (line(value=lambda s: s.w), "one number for each row"),
    "value reads the reward": (line(value=lambda s: s.reward), "before its reward is known"),
    "too few weights": (line(w=normal(ARMS - 1)), "does not hold for 4 arms: arm must be from 0 to 2"),
    "impossible covariance": (
        bb.models.GaussianLinear(prior_covariance=[[1, 2], [2, 1]], noise_prior=(2, 2)),
        "scale_tril of site 'weights'",
    ),
    "misnamed prior": (bb.models.GaussianLinear(prior_scale={"weight": 2.0}), "needs the keys 'weights' and"),
    "negative count": (bb.models.BetaBernoulli(alpha=-1), "concentration1 of site 'rate'"),
    "negative prior scale": (line(w=lambda s: normal(ARMS, scale=-jnp.ones(()))), "scale of site 'w'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unsound_model_is_refused_with_the_way_out(name):
    model, message = REFUSED[name]
    with jax.enable_x64(True), pytest.raises(bb.ModelError, match=message):
        Validity(read(model))


def hurdle(n_arms, arm, converted=None, amount=None):
    p, size = numpyro.sample("p", beta(n_arms)), numpyro.sample("size", normal(n_arms))
    numpyro.deterministic("value", p[arm] * jnp.exp(size[arm] + 0.5))
    converted = numpyro.sample("converted", dist.Bernoulli(p[arm]), obs=converted)
    with numpyro.handlers.mask(mask=converted == 1):
        numpyro.sample("amount", dist.LogNormal(size[arm], 1.0), obs=amount)


def means(likelihood, **priors):
    return model_of(lambda s: likelihood(s, s.w[s.arm]), w=normal(ARMS), **priors)


def smoothed(s):
    return jax.vmap(lambda x: jnp.convolve(x, s.w[:2], "same"))(s.x).sum(-1)


GENERAL = {
    "softplus network": line(
        lambda s: (jax.nn.softplus(s.x @ s.u) * s.w[s.arm]).sum(-1), u=normal(2, 5), w=normal(4, 5)
    ),
    "column picked by a latent": line(lambda s: s.x[:, s.k], k=dist.Categorical(np.ones(2) / 2)),
    "convolution within a row": line(smoothed),
    "loop over layers": line(lambda s: lax.scan(lambda h, w: (jnp.tanh(h * w), None), s.e, s.w)[0]),
    "softmax within a row": coin(lambda s: jax.nn.softmax(s.x @ s.u)[s.rows, s.arm], u=normal(2, ARMS)),
    "Student-t": means(lambda s, m: dist.StudentT(s.df, m, s.sigma * s.e), df=gamma(), sigma=dist.HalfCauchy()),
    "mixture": means(
        lambda s, m: dist.MixtureSameFamily(dist.Categorical(s.mix), dist.Normal(m[:, None], jnp.array([1.0, 9.0]))),
        mix=dist.Dirichlet(np.ones(2)),
    ),
    "general mixture": means(
        lambda s, m: dist.MixtureGeneral(dist.Categorical(jnp.array([0.9, 0.1])), [dist.Normal(m), dist.Laplace(m)])
    ),
    "LKJ": line(
        lambda s: (s.w[s.arm] * s.x).sum(-1),
        root=dist.LKJCholesky(2, 2.0),
        tau=dist.HalfNormal(np.ones(2)),
        w=lambda s: dist.MultivariateNormal(jnp.zeros((ARMS, 2)), scale_tril=s.tau[:, None] * s.root),
    ),
    "ordered logistic": means(
        lambda s, m: dist.OrderedLogistic(m, s.cuts),
        cuts=dist.TransformedDistribution(dist.Normal(np.zeros(3)), dist.transforms.OrderedTransform()),
    ),
    "truncated": means(lambda s, m: dist.TruncatedNormal(m, 1.0, low=0.0)),
    "zero-inflated": means(lambda s, m: dist.ZeroInflatedPoisson(s.gate, jnp.exp(m)), gate=beta()),
    "negative binomial": means(lambda s, m: dist.NegativeBinomial2(jnp.exp(m) * s.e, s.k), k=gamma()),
    "beta-binomial": given(("trials",), means(lambda s, m: dist.BetaBinomial(jnp.exp(m), 2.0, s.trials))),
    "learned bound": model_of(lambda s: dist.Uniform(0.0, s.top[s.arm]), top=gamma(ARMS)),
    "bounded latent scale": line(noise=lambda s: s.sigma * s.e, sigma=dist.Uniform(0.1, 5.0)),
    "probability from a rate": coin(lambda s: -jnp.expm1(-s.r[s.arm] * s.e), r=gamma(ARMS)),
    "difference of positives": line(noise=lambda s: s.a - s.b, a=dist.Gamma(1e3), b=gamma()),
    "positive latent as a probability": coin(lambda s: s.r[s.arm] * s.e, r=dist.LogNormal(-9.0, 0.1).expand([ARMS])),
    "zero-sum effects": line(w=dist.ZeroSumNormal(1.0, (ARMS,))),
    "guarded logarithm": of_data(lambda s: jnp.where(s.x[:, 0] > 0, jnp.log(s.x[:, 0]), 0.0)),
    "two outcomes": hurdle,
}


@pytest.mark.parametrize("name", GENERAL)
def test_a_general_model_is_read_and_takes_good_rows(name):
    model = GENERAL[name]
    program = read(model)
    reward = {"converted": ARM % 2, "amount": ARM % 2 * COLUMNS["e"]} if model is hurdle else np.arange(ROWS) % 2
    with jax.enable_x64(True):
        validity = Validity(program)
        faults = run_once(lambda: jax.vmap(validity.of_row)(Row(ARM, context_of(model), FEATURES, reward)))
    assert not faults.any(), validity.complaint(faults.max())


def fractional_code(n_arms, arm, context, reward=None):
    p = numpyro.sample("p", beta(n_arms, 3))
    numpyro.sample("reward", dist.Bernoulli((jax.nn.one_hot(context, 3) * p[arm]).sum(-1)), obs=reward)


EXPOSED = model_of(lambda s: dist.Poisson(s.r[s.arm] * s.e), r=gamma(ARMS))


@pytest.mark.filterwarnings("ignore:jax.nn.one_hot")
@pytest.mark.parametrize(
    ("model", "context", "complaint"),
    [
        (given(COLUMNS["e"], fractional_code), 0.5, "context must be a whole number from 0 to 2"),
        (EXPOSED, {"e": -1.0}, "rate of site 'reward'"),
        (EXPOSED, {"e": 0.0}, "site 'reward'"),
    ],
)
def test_a_row_that_would_corrupt_the_counts_is_a_fault(model, context, complaint):
    with jax.enable_x64(True):
        validity = Validity(read(model))
        fault = run_once(lambda: validity.of_row(Row(0, context, None, 1.0)))
    assert fault
    assert complaint in validity.complaint(fault)
