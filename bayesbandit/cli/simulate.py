"""`bayesbandit simulate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import bayesbandit as bb
from bayesbandit.cli.loading import build, classes_of, load_model
from bayesbandit.cli.terminal import plain_errors, print_table
from bayesbandit.errors import InputError

_MODEL = "A Python file with a function `model`, FILE:FUNCTION, or a built-in such as BetaBernoulli."
_POLICY = "Repeat to compare: thompson, ids, bayes-ucb, greedy, uniform, 'BayesUCB(quantile=0.9)'."


def simulate(
    model: Annotated[str, Argument(help=_MODEL, show_default=False)],
    arms: Annotated[int | None, Option(min=1, help="Number of arms.", show_default="the file's, or 10")] = None,
    rounds: Annotated[int, Option(min=1, help="Decisions in each run.")] = 1000,
    runs: Annotated[int, Option(min=1, help="Independent runs.")] = 2000,
    policy: Annotated[list[str] | None, Option(help=_POLICY, show_default="thompson")] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0,
    batch: Annotated[int, Option(min=1, help="Rounds between updates.")] = 1,
    delay: Annotated[int, Option(min=0, help="Rounds until a reward arrives.")] = 0,
    context_dim: Annotated[int | None, Option(min=1, help="Draw a standard normal context each round.")] = None,
    feature_dim: Annotated[int | None, Option(min=1, help="Draw standard normal arm features each run.")] = None,
    plot: Annotated[Path, Option(dir_okay=False, help="Where the plot goes: .png, .svg or .pdf.")] = Path("regret.png"),
    save: Annotated[Path | None, Option(dir_okay=False, help="Keep the result, for bb.Result.load.")] = None,
    report: Annotated[Path | None, Option(dir_okay=False, help="Also write a report: one .html file.")] = None,
) -> None:
    """Measure the Bayesian regret of policies on a model.

    Each run draws its true parameters from the model's prior.
    The model's file may also define `arms`, `context`, `features`, `levels` and `parameters`, as for bb.Environment.
    """
    with plain_errors():
        function, settings = load_model(model)
        policies = {text: build(text, "policy", classes_of(bb.policies)) for text in policy or ["thompson"]}
        env = _environment(function, settings, arms, context_dim, feature_dim)
        agents = {
            name: bb.Agent(function, env.arms.values, each, levels=settings.get("levels"))
            for name, each in policies.items()
        }
        _prepare(plot, save, report)
        result = bb.simulate(env, agents, rounds, runs, seed, batch, delay)
        typer.echo(f"{model}: {len(env.arms):,} arms, {runs:,} runs of {rounds:,} rounds, {result.about['engines'][0]}")
        table = result.summary().rename_axis("policy")
        print_table(table if len(agents) > 1 else table.drop(columns=["difference", "difference_se"]))
        if save is not None:
            result.save(save)
            typer.echo(f"Result: {save}")
        result.plot(plot)
        typer.echo(f"Plot: {plot}")
        if report is not None:
            result.report(report, _bounds(env) if batch + delay == 1 else [])
            typer.echo(f"Report: {report}")


def _bounds(env: Any) -> list[Any]:
    """Thompson sampling's bound, where it is known to hold: on clicks, with nothing that changes between rounds."""
    world = env.world
    is_clicks = all(site.family.startswith("Bernoulli") for site in world.program.observed.values())
    if not is_clicks or world.program.records_value or world.context.each_round or world.features.each_round:
        return []
    return [] if env.tables.parameters else [bb.bounds.finite_arms(len(env.arms))]


def _environment(
    model: Any, settings: dict[str, Any], arms: int | None, context_dim: int | None, feature_dim: int | None
) -> "bb.Environment":
    """From the file's settings, with the options in their place."""
    from numpyro.distributions import Normal

    from bayesbandit.live.inputs import read_levels
    from bayesbandit.live.labels import Labels
    from bayesbandit.program.tracing import read_signature

    settings = {"arms": 10, **settings}
    count = len(Labels("arm", settings["arms"]))
    if arms not in (None, count):
        settings["arms"] = count = arms
    if context_dim:
        settings["context"] = Normal().expand([context_dim])
    if feature_dim:
        settings["features"] = Normal().expand([count, feature_dim])
    required = read_signature(model, read_levels(settings.get("levels"))).required
    for name, option in (("context", "--context-dim"), ("features", "--feature-dim")):
        if name in required and name not in settings:
            raise InputError(f"The model takes `{name}`. Pass {option}, or define `{name}` in the model's file.")
    return bb.Environment(model, **settings)


def _prepare(plot: Path, save: Path | None, report: Path | None) -> None:
    """Fail before a long experiment, not after it."""
    from matplotlib.backend_bases import FigureCanvasBase

    if plot.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--plot must end in an image format such as .png, .svg or .pdf, but it is {plot}.")
    if save is not None and save.resolve() == plot.resolve():
        raise InputError(f"--plot and --save must be different files, but both are {plot}.")
    if report is not None and (report.suffix.lower() != ".html" or (save and save.resolve() == report.resolve())):
        raise InputError(f"--report must be a file of its own that ends in .html, but it is {report}.")
    for path in filter(None, (plot, save, report)):
        path.parent.mkdir(parents=True, exist_ok=True)
