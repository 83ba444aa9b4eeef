"""What `choose` and `choose_many` return."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.errors import InputError
from bayesbandit.live.binding import Binding
from bayesbandit.live.kernels import Question
from bayesbandit.live.learner import Moment
from bayesbandit.live.ledger import Ledger


class Origin(NamedTuple):
    agent: Any
    binding: Binding
    moment: Moment
    time: float  # Tells these decisions from another agent's with the same ids


class _Made:
    __slots__ = ("_asked", "_origin", "arm", "id")

    def __init__(self, arm: Any, id: Any, origin: Origin, asked: tuple[int, Question] | None = None) -> None:
        """`asked` is what `choose` had at hand, which spares `observe` looking it up."""
        self.arm, self.id, self._origin, self._asked = arm, id, origin, asked

    def _judged(self, column: str) -> Any:
        values = self._origin.agent._judged(column, np.atleast_1d(self.id), self._origin)
        return values if np.ndim(self.id) else values.item()

    @property
    def probability(self) -> Any:
        """The chance that this arm had when it was chosen. It is never 0, and is computed on first use."""
        return self._judged("probability")

    @property
    def expected_regret(self) -> Any:
        """How much better the best available arm was expected to be, under the posterior of the time."""
        return self._judged("regret")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(arm={self.arm!r}, id={self.id!r})"


class Decision(_Made):
    """One choice: `arm` is the label to play. Hand the decision or its `id` to `observe`, with its reward."""

    __slots__ = ()


class Decisions(_Made):
    """A batch, or a slate in order of rank: `arm`, `id`, `probability` and `expected_regret` are arrays.

    Indexing gives one `Decision`, or a smaller batch for a slice, a mask or positions.
    """

    __slots__ = ()

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Any) -> Any:
        ids = self.id[rows]
        if ids.ndim:
            return Decisions(self.arm[rows], ids, self._origin)
        return Decision(self.arm.item(rows), int(ids), self._origin)

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))


def ids_of(given: Any, ledger: Ledger) -> np.ndarray:
    """One id or a vector of them, from decisions, ids or a list that mixes them."""
    if isinstance(given, _Made):
        ids = np.asarray(given.id)
        if np.any(ids >= ledger.count) or np.any(ledger["time"][ids] != given._origin.time):
            raise InputError("This decision was made by another agent. To learn from it here, use update.")
        return ids
    if isinstance(given, list | tuple) and any(isinstance(part, _Made) for part in given):
        return np.hstack([ids_of(part, ledger) for part in given])
    ids = np.asarray(given)
    if ids.ndim > 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise InputError(f"observe takes decisions or their ids, not {given!r:.200}. For a logged arm, use update.")
    return ids.astype(int)
