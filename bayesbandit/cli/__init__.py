"""The command line. Commands import JAX only once they run, so that `--help` answers at once."""

import typer

from bayesbandit.cli.simulate import simulate

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(simulate)


@app.callback()
def main() -> None:
    """Bayesian bandits from plain NumPyro functions."""
