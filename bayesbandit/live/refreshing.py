"""The learner for an engine that goes back to its rows."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bayesbandit.contracts import Sampled
from bayesbandit.errors import InferenceWarning
from bayesbandit.inference import history
from bayesbandit.live.kernels import LOOKS, REFRESHES, Question
from bayesbandit.live.learner import Checkpoint, Learner, Moment
from bayesbandit.numerics.compilation import in_float64, place_inline
from bayesbandit.numerics.padding import chunks
from bayesbandit.step import Knowledge, Step

_AMPLE_DRAWS = 1024  # Behind a summary, or a batch of more decisions than the engine holds draws


def new_learner(step: Step, seed: int) -> Learner:
    kind = SampledLearner if isinstance(step.posterior, Sampled) else RefreshingLearner if step.refreshes else Learner
    return kind(step, seed)


class RefreshingLearner(Learner):
    """It learns as soon as rows arrive. If it waited, a look would move a refresh, and so change later choices."""

    failures = 0
    _history: Any = None
    _remembered = 0

    def add(self, rows: np.ndarray) -> None:
        with self._learning():
            super().add(rows)

    def add_answer(self, question: Question, arm: int, reward: Any) -> None:
        with self._learning():
            super().add_answer(question, arm, reward)

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        before = self.count
        try:
            if self._current is None:
                self.knowledge()
            yield
            self.knowledge()
        except BaseException:
            if self.count > before:
                self.count, self._current = before, None
            raise

    def _take(self, behind: int) -> tuple[Knowledge, int]:
        if self._current is None:  # New, or interrupted with its history half written: the log rebuilds both
            self._history = place_inline(history.empty(self.layout.width))
            self._remembered, self._checkpoint = 0, Checkpoint(self.step.init(), 0)
        elif self._current[1] == self.count:
            return super()._take(0)
        knowledge, _ = super()._take(0)
        if self.kernels.stale(knowledge):
            state, self._history, failed = self.kernels.refresh(
                knowledge.posterior, self.history(), self.seed, REFRESHES, self.count
            )
            knowledge = Knowledge(state, knowledge.policy)
            # Replaying rows cannot repeat a refresh, so each one is a checkpoint.
            self._checkpoint = Checkpoint(jax.tree.map(np.array, knowledge), self.count)
            self._note(bool(failed))
        return knowledge, self.count

    def _note(self, failed: bool) -> None:
        self.failures += failed
        if failed and self.failures == 1:
            message = (
                f"{self.step.engine!r} did not reach the posterior after {self.count:,} rows. {InferenceWarning.ADVICE}"
            )
            warnings.warn(message, InferenceWarning, stacklevel=2)

    @in_float64
    def history(self) -> history.History:
        """The merged rows. Like the state, they are overwritten by the next update."""
        for chunk, count in chunks(self._unremembered(), self.layout.width):
            self._history = self.kernels.remember(history.with_room(self._history, count), chunk, count)
            self._remembered += count
        result: history.History = self._history
        return result

    def _unremembered(self) -> np.ndarray:
        rows = self._log[self._remembered : self.count]
        # A pool takes a large batch part by part, which is quick only if each part is like the whole.
        return np.random.default_rng(0).permutation(rows) if len(rows) > 1024 else rows


class SampledLearner(RefreshingLearner):
    """Looks and large batches get further draws, made on copies so that they change nothing."""

    _ample: Moment | None = None

    def _fresh_states(self, count: int) -> list[Any]:
        state, rows = place_inline((self.knowledge().posterior, self.history()))
        states = []
        for number in range(count):
            state, rows, _ = self.kernels.refresh(state, rows, self.seed + self.count, LOOKS, number)
            states.append(jax.tree.map(np.array, state))
        return states

    @in_float64
    def ample(self, decisions: int) -> tuple[Knowledge, Moment]:
        posterior = self.step.posterior
        assert isinstance(posterior, Sampled)
        if decisions <= posterior.size() or posterior.size() >= _AMPLE_DRAWS:
            return super().ample(decisions)
        if self._ample is None or self._ample.rows != self.count:
            merged = posterior.merged(self._fresh_states(-(-_AMPLE_DRAWS // posterior.size())))
            self._ample = Moment(
                Checkpoint(Knowledge(merged, jax.tree.map(np.array, self.knowledge().policy)), self.count), self.count
            )
        return place_inline(self._ample.checkpoint.knowledge), self._ample

    @in_float64
    def draws(self, count: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        each = jax.tree.leaves(jax.eval_shape(self.kernels.chains, self.knowledge().posterior))[0].shape[1]
        parts = [self.kernels.chains(state) for state in self._fresh_states(-(-count // each))]
        result: tuple[Any, Any] = jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, :count], *parts)
        return result
