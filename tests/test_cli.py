import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import bayesbandit as bb
from bayesbandit.cli import app

ROOT = Path(__file__).resolve().parents[1]
CLICKS = ROOT / "models" / "clicks.py"
BRIEFLY = "--rounds", "30", "--runs", "4"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def simulate(model, *options):
    return CliRunner().invoke(app, ["simulate", str(model), *BRIEFLY, *options], catch_exceptions=False)


def saved(model, *options):
    outcome = simulate(model, "--save", "result.npz", *options)
    assert outcome.exit_code == 0, outcome.output
    return bb.Result.load("result.npz"), outcome.output


@pytest.mark.parametrize("file", sorted((ROOT / "models").glob("*.py")), ids=lambda file: file.stem)
def test_every_model_in_the_gallery_runs(file):
    result, output = saved(file)
    regret = result.final_regret["thompson"]
    assert np.isfinite(regret).all() and regret.mean() > 0
    assert f"{regret.mean():,.2f}" in output or f"{regret.mean():.2g}" in output
    assert Path("regret.png").read_bytes().startswith(b"\x89PNG")


def test_options_reach_the_experiment():
    options = "--arms", "3", "--seed", "5", "--batch", "4", "--delay", "2", "--plot", "new/folder/plot.svg"
    options += "--report", "pages/report.html"
    result, output = saved("beta-bernoulli(alpha=2)", "--policy", "greedy", "--policy", "uniform", *options)
    model = bb.models.BetaBernoulli(alpha=2)
    agents = {"greedy": bb.Agent(model, 3, bb.policies.Greedy()), "uniform": bb.Agent(model, 3, bb.policies.Uniform())}
    expected = bb.simulate(bb.Environment(model, 3), agents, rounds=30, runs=4, seed=5, batch=4, delay=2)
    assert result.regret.equals(expected.regret)
    assert "difference_se" in output and "<svg" in Path("new/folder/plot.svg").read_text()
    assert output.endswith("Report: pages/report.html\n") and "seed=5" in Path("pages/report.html").read_text()


def test_a_named_function_may_import_its_neighbours_and_take_drawn_inputs():
    Path("code").mkdir()
    Path("code/neighbour.py").write_text("SHAPES = (3,), (2,)")
    Path("code/mine.py").write_text(
        "import bayesbandit as bb, neighbour\n"
        "arms = ['a', 'b']\n"
        "def other(): pass\n"
        "def chosen(n_arms, arm, context, features, reward=None):\n"
        "    assert (context.shape[1:], features.shape[1:]) == neighbour.SHAPES\n"
        "    bb.models.GaussianLinear()(n_arms, arm, context, features, reward)\n"
        "if __name__ == '__main__': raise RuntimeError\n"
    )
    _, output = saved("code/mine.py:chosen", "--context-dim", "3", "--feature-dim", "2")
    assert "2 arms" in output


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (None, ["missing.py"], "no file missing.py"),
        (None, ["Nothing"], "BetaBernoulli"),
        (None, ["BetaBernoulli(gamma=2)"], "gamma"),
        (None, [f"{CLICKS}:other"], "no function 'other'. It defines ['model']"),
        (None, [CLICKS, "--policy", "best"], "ThompsonSampling"),
        (None, [CLICKS, "--policy", "bayes-ucb(quantile=2)"], "between 0 and 1"),
        (None, [CLICKS, "--policy", "bayes-ucb(len('a'))"], "must have the form BayesUCB"),
        (None, [CLICKS, "--plot", "plot.txt"], "image format"),
        (None, [CLICKS, "--save", "regret.png"], "different files"),
        (None, [CLICKS, "--report", "report.pdf"], "ends in .html"),
        ("", [CLICKS, "--plot", "bad.py/plot.png"], "bad.py"),
        ("def model(:", ["bad.py"], "SyntaxError"),
        ("x = 1\ny = z", ["bad.py"], "bad.py, line 2, failed with NameError"),
        ("def a(): pass\ndef b(): pass", ["bad.py"], "It defines ['a', 'b']"),
        ("def model(arm, context, reward=None): pass", ["bad.py"], "--context-dim"),
        ("def model(arm, reward=None): undefined", ["bad.py"], "undefined"),
    ],
)
def test_a_mistake_gets_one_message(source, arguments, message):
    if source is not None:
        Path("bad.py").write_text(source)
    outcome = simulate(*arguments)
    assert outcome.exit_code == 1 and not outcome.stdout
    assert outcome.stderr.startswith("Error: ") and message in outcome.stderr


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "bayesbandit", "simulate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Bayesian regret" in done.stdout
    assert "typer" in imported and not imported & {"jax", "numpy"}
