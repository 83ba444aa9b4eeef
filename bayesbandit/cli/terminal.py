"""What commands print: tables, and a user's mistake as one message."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Column, Table

from bayesbandit.errors import InputError, ModelError

if TYPE_CHECKING:
    import pandas as pd


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, ModelError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def print_table(frame: "pd.DataFrame") -> None:
    """A narrow terminal folds the cells, so no digit is cut off."""
    numbers = (Column(name, justify="right", overflow="fold") for name in frame.columns)
    table = Table(Column(str(frame.index.name), overflow="fold"), *numbers, box=None, pad_edge=False)
    for name, *values in frame.itertuples():
        table.add_row(str(name), *(f"{x:,.2f}" if abs(x) >= 0.1 or x == 0 else f"{x:.2g}" for x in values))
    Console(markup=False, emoji=False).print(table)
