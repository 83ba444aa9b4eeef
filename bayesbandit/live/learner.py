"""What a live agent knows: its rows, and the state that they led to."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.contracts import Row
from bayesbandit.errors import InputError
from bayesbandit.live.kernels import NAN_SCORE, Question, kernels_of
from bayesbandit.numerics.compilation import in_float64, place_inline
from bayesbandit.numerics.padding import chunks, in_chunks
from bayesbandit.step import Knowledge, Step

_LARGE_BATCH = 256  # From here on, an engine's own batch update pays
_BATCH_NUMBERS = 2**23  # The most that such an update is given at once
_LEAST_ROWS_BETWEEN_CHECKPOINTS = 1024


class Checkpoint(NamedTuple):
    knowledge: Knowledge  # In NumPy
    rows: int


class Moment(NamedTuple):
    """A past state, held as a checkpoint and the rows to replay from it. That costs no copy per decision."""

    checkpoint: Checkpoint
    rows: int


class Learner:
    """Rows are first written to the log, which is the truth. The state follows them in place, and one that an
    interrupt left half-updated is rebuilt from the last checkpoint.
    """

    @in_float64
    def __init__(self, step: Step, seed: int) -> None:
        self.step, self.seed, self.kernels = step, seed, kernels_of(step)
        self.layout = step.program.layout
        self.count = 0
        self._log = np.zeros((64, self.layout.width))
        self._checkpoint = Checkpoint(step.init(), 0)
        self._current: tuple[Knowledge, int] | None = None
        self.numbers = sum(leaf.size for leaf in jax.tree.leaves(self._checkpoint.knowledge))
        # A checkpoint copies the state, so a large state is copied less often.
        self._interval = max(_LEAST_ROWS_BETWEEN_CHECKPOINTS, self.numbers // 128)
        self._message = np.zeros(self.kernels.mask_span.stop)
        self._message[0] = seed
        self._last_question: Question | None = None
        self._accepted_rewards: set[float] = set()
        self._reward_place = self.layout.spans["reward"]

    @property
    def rows(self) -> np.ndarray:
        return self._log[: self.count]

    def moment(self) -> Moment:
        return Moment(self._checkpoint, self.count)

    def add(self, rows: np.ndarray) -> None:
        """Take packed rows `(n, width)`: all of them, or none if one is invalid."""
        self._require_valid(rows)
        self._reserve(len(rows))
        self._log[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    def add_answer(self, question: Question, arm: int, reward: Any) -> None:
        """`add` for the row of one decision. All but its reward, a number or a vector, was checked at `choose`."""
        self._reserve(1)
        row, spans = self._log[self.count], self.layout.spans
        row[0], row[self._reward_place] = arm, reward
        if question.context.size:
            row[spans["context"]] = question.context
        if question.features.size:
            row[spans["features"]] = question.features[arm]
        if not (isinstance(reward, float) and self._is_familiar(reward)):
            self._require_valid(row[None])
        self.count += 1

    def _reserve(self, rows: int) -> None:
        if self.count + rows > len(self._log):
            self._log = np.concatenate([self.rows, np.zeros((max(rows, self.count), self.layout.width))])

    def _is_familiar(self, reward: float) -> bool:
        """Whether a reward is known to be valid, which spares a compiled call."""
        return reward in self._accepted_rewards or (self.step.validity.any_reward_goes and math.isfinite(reward))

    @in_float64
    def _require_valid(self, rows: np.ndarray) -> None:
        faults = in_chunks(self.kernels.faults, rows, self.layout.width)
        if faults.any():
            i = int(np.argmax(faults > 0))
            complaint = self.step.validity.complaint(faults[i], self.layout.unpack(rows[i]))
            raise InputError(f"In row {i}, {complaint}." if len(rows) > 1 else f"Invalid input: {complaint}.")
        if self.step.validity.reward_stands_alone and len(self._accepted_rewards) < 1024:
            self._accepted_rewards.add(float(rows[0, -1]))

    @in_float64
    def choose(self, decision: int, question: Question) -> int:
        """One choice, in the same compiled call that learns from the last row."""
        knowledge, learned = self._take(behind=1)
        kernels, message = self.kernels, self._message
        message[1], message[2] = decision, self.count - learned
        message[kernels.row_span] = self._log[self.count - 1]
        if question is not self._last_question:
            self._last_question = None
            message[kernels.context_span], message[kernels.mask_span] = question.context, question.available
            self._last_question = question
        knowledge, result = kernels.round(knowledge, message, question.features if question.features.size else None)
        arm: int = np.asarray(result).item()
        self._keep(knowledge)
        if arm < 0:
            raise self._refusal(arm, question, "Invalid input: ")
        return arm

    @in_float64
    def choose_many(self, decisions: np.ndarray, question: Question) -> tuple[np.ndarray, Moment]:
        knowledge, moment = self.ample(len(decisions))
        own, common = question.split()
        choose = functools.partial(self.kernels.choose_rows, knowledge, self.seed, common)
        arms: np.ndarray = in_chunks(choose, (decisions, own), self._numbers_per_query())
        if arms.min() < 0:
            i = int(np.argmax(arms < 0))
            raise self._refusal(arms[i], question.row(i), f"In row {i}, ")
        return arms, moment

    def ample(self, decisions: int) -> tuple[Knowledge, Moment]:
        """The present state, in a form rich enough for this many independent decisions."""
        return self.knowledge(), self.moment()

    @in_float64
    def look(self, kernel: str, question: Question) -> Any:
        """A kernel's answer to a question, in NumPy. It uses up no key, so it changes no later choice."""
        if fault := int(self.kernels.query_fault(question)):
            raise self._refusal(NAN_SCORE - fault, question, "Invalid input: ")
        # Two kernels speak of the next single choice, so they must see just what that will.
        knowledge, _ = self.ample(1 if kernel in ("probabilities", "information") else 2**31)
        return jax.tree.map(np.array, getattr(self.kernels, kernel)(knowledge, self.seed, question))

    @in_float64
    def draws(self, count: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The latents with the deterministic sites that read no row, and sampler statistics: `(chains, count, ...)`."""
        draw = functools.partial(self.kernels.draws, self.knowledge(), self.seed)
        return {name: x[None] for name, x in in_chunks(draw, np.arange(count), self.numbers).items()}, {}

    def _numbers_per_query(self) -> int:
        return self.step.program.n_arms * self.layout.width

    def _refusal(self, result: int, question: Question, place: str) -> InputError:
        if result == NAN_SCORE:
            return InputError(f"{place}the policy's score for an arm is NaN. Check the model's value for this input.")
        row = Row(None, self.layout.unpack_part("context", question.context))  # type: ignore[arg-type]
        return InputError(f"{place}{self.step.validity.complaint(NAN_SCORE - result, row)}.")

    @in_float64
    def chances(self, moment: Moment, decisions: np.ndarray, arms: np.ndarray, question: Question) -> np.ndarray:
        """The probability that each past choice had."""
        checkpoint, rows = moment
        if rows == self.count and checkpoint is self._checkpoint:
            knowledge = self.knowledge()
        else:
            knowledge = self._advance(place_inline(checkpoint.knowledge), checkpoint.rows, rows, replaying=True)
        own, common = question.split()
        inverse: Any = slice(None)
        if all(part is None for part in own):  # Every row asked the same
            arms, first, inverse = np.unique(arms, return_index=True, return_inverse=True)
            decisions = decisions[first]
        chances = functools.partial(self.kernels.chances, knowledge, self.seed, common)
        return in_chunks(chances, (decisions, arms, own), 2**19 if len(arms) < 16 else 2**12)[inverse]

    @in_float64
    def knowledge(self) -> Knowledge:
        """The state after every row. It is overwritten by the next update, so copy what must last."""
        knowledge, _ = self._take(behind=0)
        self._keep(knowledge)
        return knowledge

    def _take(self, behind: int) -> tuple[Knowledge, int]:
        """Take over the state, brought to within `behind` rows of the log."""
        current, self._current = self._current, None
        knowledge, learned = current or (place_inline(self._checkpoint.knowledge), self._checkpoint.rows)
        if self.count - learned <= behind:
            return knowledge, learned
        knowledge = self._advance(knowledge, learned, self.count)
        if self.count - learned >= _LARGE_BATCH:  # So that no replay has to cross it
            self._checkpoint = Checkpoint(jax.tree.map(np.array, knowledge), self.count)
        return knowledge, self.count

    def _keep(self, knowledge: Knowledge) -> None:
        if self.count - self._checkpoint.rows >= self._interval:
            self._checkpoint = Checkpoint(jax.tree.map(np.array, knowledge), self.count)
        self._current = knowledge, self.count

    def _advance(self, knowledge: Knowledge, start: int, stop: int, replaying: bool = False) -> Knowledge:
        size = max(_BATCH_NUMBERS // self.layout.width, 1)
        for begin in range(start, stop, size):
            rows = self._log[begin : min(begin + size, stop)]
            # A batch update reaches the same posterior in another form, in which a key gives other draws.
            large = len(rows) >= _LARGE_BATCH and not replaying
            posterior = (
                place_inline(self.step.posterior.update_many(knowledge.posterior, self.layout.unpack(rows)))
                if large
                else None
            )
            for chunk, count in chunks(rows, self.layout.width):
                if posterior is None:
                    knowledge = self.kernels.learn_rows(knowledge, chunk, count)
                else:
                    knowledge = Knowledge(posterior, self.kernels.teach_policy(knowledge.policy, chunk, count))
        return knowledge
