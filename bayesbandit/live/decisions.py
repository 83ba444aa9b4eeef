"""What `choose` and `choose_many` return."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesbandit.live.kernels import Question
from bayesbandit.live.learner import Learner, Moment


class Decision:
    """One choice: `arm` is the label to play. Hand the decision back to `observe` with its reward."""

    __slots__ = ("_learner", "_moment", "_position", "_probability", "_question", "arm", "id")

    def __init__(self, arm: Any, id: int, position: int, question: Question, learner: Learner, moment: Moment) -> None:
        self.arm, self.id, self._position, self._question = arm, id, position, question
        self._learner, self._moment = learner, moment
        self._probability: float | None = None

    @property
    def probability(self) -> float:
        """The chance that this arm had when it was chosen. It is never 0, and is computed on first use."""
        if self._probability is None:
            ids, positions = np.array([self.id]), np.array([self._position])
            self._probability = self._learner.chances(self._moment, ids, positions, self._question).item()
        return self._probability

    def __repr__(self) -> str:
        return f"Decision(arm={self.arm!r}, id={self.id})"


class Decisions:
    """Independent choices, one for each row: `arm`, `id` and `probability` are arrays.

    Indexing gives one `Decision`, or a smaller batch for a slice, a mask or positions.
    """

    def __init__(
        self,
        arm: np.ndarray,
        id: np.ndarray,
        position: np.ndarray,
        question: Question,
        learner: Learner,
        moment: Moment,
    ) -> None:
        self.arm, self.id, self._position, self._question = arm, id, position, question
        self._learner, self._moment = learner, moment
        self._probability: np.ndarray | None = None if len(id) else np.zeros(0)

    @property
    def probability(self) -> np.ndarray:
        if self._probability is None:
            self._probability = self._learner.chances(self._moment, self.id, self._position, self._question)
        return self._probability

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Any) -> Any:
        parts = self.arm[rows], self.id[rows], self._position[rows]
        origin = self._question.row(rows), self._learner, self._moment
        part: Decision | Decisions
        if parts[1].ndim:
            part = Decisions(*parts, *origin)
        else:
            part = Decision(self.arm.item(rows), int(parts[1]), int(parts[2]), *origin)
        if self._probability is not None:
            part._probability = self._probability[rows]
        return part

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Decisions(arm={self.arm!r}, id={self.id!r})"
