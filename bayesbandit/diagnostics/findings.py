"""What a check reports."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Check:
    """One measurement. Its `sentence` and `remedy` are there if it found a problem."""

    name: str
    measure: str  # What `value` is, in words
    value: float
    limit: str
    ok: bool | None  # None where it was not run, and then `sentence` says why
    sentence: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.sentence} {self.remedy}".strip() or f"{self.measure} is {self.value:.3g} ({self.limit})."


def at_most(name: str, measure: str, value: Any, limit: float, sentence: str, remedy: str) -> Check:
    """A value of NaN fails, here and in `at_least`."""
    ok = bool(value <= limit)
    return Check(
        name,
        measure,
        float(value),
        "none" if limit == np.inf else f"at most {limit:.3g}",
        ok,
        *(() if ok else (sentence, remedy)),
    )


def at_least(name: str, measure: str, value: Any, limit: float, sentence: str, remedy: str) -> Check:
    ok = bool(value >= limit)
    return Check(name, measure, float(value), f"at least {limit:.3g}", ok, *(() if ok else (sentence, remedy)))


def not_run(name: str, reason: str) -> Check:
    return Check(name, "Not run", np.nan, "", None, reason)


class Findings:
    """Checks with a verdict: `ok` unless there are `problems`."""

    def __init__(self, title: str, checks: Iterable[Check]) -> None:
        self.title, self.checks = title, tuple(checks)

    @property
    def problems(self) -> list[Check]:
        return [check for check in self.checks if check.ok is False]

    @property
    def skipped(self) -> list[Check]:
        """The checks that apply, but were not run."""
        return [check for check in self.checks if check.ok is None]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        found, run = len(self.problems), len(self.checks) - len(self.skipped)
        verdict = f"{found or 'No'} problem{'s' * (found != 1)} found in {run} check{'s' * (run != 1)}"
        return f"{verdict}, with {len(self.skipped)} not run." if self.skipped else f"{verdict}."

    def summary(self) -> "pd.DataFrame":
        """By check: what it measures, its value and limit, and whether it passed."""
        import pandas as pd

        rows = [(check.name, check.measure, check.value, check.limit, check.ok) for check in self.checks]
        return pd.DataFrame(rows, columns=["check", "measure", "value", "limit", "ok"]).set_index("check")

    def __repr__(self) -> str:
        notes = [f"{check.name}: {check}" for check in self.problems]
        notes += [f"{check.name} was not run: {check}" for check in self.skipped]
        wrapped = (textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in notes)
        return "\n".join([self.title, self.verdict, *wrapped])
