import arviz_stats
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.diagnostics.evaluation import evaluation_of

ARMS = ["a", "b", "c"]
ARM = np.arange(60) % 3
REWARD = np.random.default_rng(0).normal(np.array([0.0, 1.0, 2.0])[ARM])


def taught(noise_scale=1.0):
    agent = bb.Agent(bb.models.GaussianLinear(noise_scale=noise_scale), ARMS)
    agent.update(np.array(ARMS)[ARM], REWARD)
    return agent


@pytest.fixture(scope="module")
def tree():
    return taught().posterior(2000, prior=True, predictive=True, log_likelihood=True)


def test_the_groups_hold_the_rows_the_prior_and_predictions(tree):
    np.testing.assert_array_equal(tree["observed_data"]["reward"], REWARD)
    assert tree["constant_data"]["arm_played"].values.tolist() == np.array(ARMS)[ARM].tolist()
    assert stats.kstest(tree["prior"]["weights"].sel(arm="c").values.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(tree["prior_predictive"]["reward"][0, :, 2], stats.norm(0, 2**0.5).cdf).pvalue > 0.001
    predicted = stats.norm(REWARD[ARM == 2].sum() / 21, (1 + 1 / 21) ** 0.5)
    assert stats.kstest(tree["posterior_predictive"]["reward"][0, :, 2], predicted.cdf).pvalue > 0.001
    assert tree["posterior"].sizes["chain"] == 1


def test_loo_is_the_exact_leave_one_out_density_and_compare_prefers_the_true_noise(tree):
    others = np.bincount(ARM, REWARD)[ARM] - REWARD
    exact = stats.norm(others / 20, (1 + 1 / 20) ** 0.5).logpdf(REWARD).sum()
    assert arviz_stats.loo(tree).elpd == pytest.approx(exact, abs=0.3)
    table = arviz_stats.compare({"wide": taught(3.0).posterior(log_likelihood=True), "true": tree})
    assert table.index[0] == "true"


def test_arviz_summarises_and_plots_with_the_labels(tree):
    import arviz_plots
    from matplotlib import pyplot

    assert "b" in arviz_stats.summary(tree, kind="stats").index[1]
    assert list(arviz_plots.plot_dist(tree, backend="matplotlib").data["arm"].values) == ARMS
    pyplot.close("all")


def layered(n_arms, n_region, arm, context, reward=None):
    slopes = numpyro.sample("slopes", dist.Normal().expand([3]))
    overall = numpyro.sample("overall", dist.Normal().expand([n_arms]))
    effect = numpyro.sample("region", dist.Normal(overall, 0.3).expand([n_region, n_arms]))
    numpyro.deterministic("lift", overall - overall[0])
    numpyro.sample("reward", dist.Normal(effect[context["region"], arm] + context["x"] @ slopes), obs=reward)


def test_axes_get_labels_by_what_they_index_though_all_have_one_length():
    agent = bb.Agent(layered, ARMS, levels={"region": ["n", "s", "e"]})
    agent.update("b", 1.0, {"region": "s", "x": np.ones(3)})
    tree = agent.posterior(4)
    dims = {name: x.dims[2:] for name, x in tree["posterior"].data_vars.items()}
    assert dims == {
        "slopes": ("slopes_dim_0",),
        "overall": ("arm",),
        "region": ("region_label", "arm"),
        "lift": ("arm",),
    }
    assert tree["posterior"]["region_label"].values.tolist() == ["n", "s", "e"]
    assert tree["constant_data"]["context_region"].item() == "s"


def test_a_model_with_a_fixed_number_of_arms_gets_labels_too():
    agent = bb.Agent(bb.models.GaussianLinear(noise_scale=np.array([1.0, 2.0])), [("x", 1), ("y", 2)])
    assert agent.posterior(4)["posterior"]["arm"].values.tolist() == [("x", 1), ("y", 2)]


@pytest.mark.parametrize(
    ("likelihood", "seen", "expected"),
    [
        (lambda w: dist.Binomial(9, logits=w), lambda y: y, lambda w, y: stats.binom(9, special.expit(w)).logpmf(y)),
        (
            lambda w: dist.NegativeBinomial2(jnp.exp(w), 3.0),
            lambda y: y,
            lambda w, y: stats.nbinom(3, 3 / (3 + np.exp(w))).logpmf(y),
        ),
        (dist.Normal, jnp.log, lambda w, y: stats.lognorm(1, scale=np.exp(w)).logpdf(y)),
    ],
    ids=["binomial", "negative binomial", "logarithm of the reward"],
)
def test_the_log_likelihood_keeps_every_constant(likelihood, seen, expected):
    def model(reward=None):
        numpyro.sample("reward", likelihood(numpyro.sample("w", dist.Normal())), obs=seen(reward))

    program = bb.Environment(model, 1).world.program  # An engine would only add compilation
    w, y = np.array([-1.0, 0.3]), np.array([1.0, 4.0, 7.0])
    found = evaluation_of(program).log_likelihood({"w": w}, np.c_[0 * y, y])
    np.testing.assert_allclose(found, expected(w[:, None], y), rtol=1e-6)


def test_what_is_by_row_needs_rows_and_room():
    with pytest.raises(bb.InputError, match="no rows"):
        bb.Agent(bb.models.GaussianLinear(), ARMS).posterior(log_likelihood=True)
    with pytest.raises(bb.InputError, match="2 GiB"):
        taught().posterior(10_000_000, predictive=True)
