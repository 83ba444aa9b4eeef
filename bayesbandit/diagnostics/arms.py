"""What draws of the latents say about the arms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.diagnostics.evaluation import Draws, Evaluation


def wins(values: np.ndarray, available: np.ndarray) -> np.ndarray:
    """1 for each draw's best arm, split equally in a tie."""
    values = np.where(available & ~np.isnan(values), values, -np.inf)
    won = available & (values == values.max(-1, keepdims=True))
    result: np.ndarray = won / won.sum(-1, keepdims=True)
    return result


class Standing(NamedTuple):
    """Averaged over some questions."""

    values: np.ndarray  # (draws, arms)
    p_best: np.ndarray
    loss: np.ndarray


def standing(evaluation: Evaluation, draws: Draws, questions: Sequence[Any]) -> Standing:
    total: Any = (0.0, 0.0, 0.0)
    for question in questions:
        values = evaluation.values(draws, question)
        best = values[:, question.available].max(1, keepdims=True)
        parts = values, wins(values, question.available).mean(0), np.maximum(best - values, 0).mean(0)
        total = [sum_so_far + part / len(questions) for sum_so_far, part in zip(total, parts, strict=True)]
    return Standing(*total)
