"""Checks of draws by the posterior's gradient g at them. For true draws, E[g] = 0 and E[(x - mean) g] = -1."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bayesbandit.diagnostics.evaluation import columns
from bayesbandit.diagnostics.findings import Check, at_most
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.inference.target import Target
from bayesbandit.numerics.compilation import compiled, in_float64

LARGEST_SCORE = 6
_LANGEVIN_DRAWS, _WIDEST = 2048, 1.2


@functools.lru_cache(maxsize=32)
def _kernel(space: Any) -> Any:
    def at_points(history: Any, points: Any, centred: Any) -> Any:
        def at(latents: Any) -> Any:
            x = space.inverse(latents, centred)
            return x, Target(space, history, history.counts, centred, chunk=32).value_and_gradient(x)[1]

        return jax.lax.map(at, points, batch_size=256)

    return compiled(at_points)


@in_float64
def _gradients(subject: Subject, state: Any, centred: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A state's draws in unconstrained coordinates, the gradients there, and their weights."""
    posterior: Any = subject.posterior
    points, weights = subject.evaluation.points(posterior, state)
    x, gradients = jax.device_get(_kernel(posterior.space)(subject.history(), points, centred))
    return x, np.where(weights[:, None] > 0, gradients, 0.0), weights


def identity_scores(subject: Subject) -> np.ndarray:
    """`(2, coordinates)`: z-scores of the two identities, for the weighted draws that the next decision will use."""
    state = subject.state()
    x, gradients, weights = _gradients(subject, state, state.centred)
    terms = np.stack([gradients, (x - weights @ x) * gradients + 1])
    means = np.einsum("n,knd->kd", weights, terms)
    errors = np.sqrt(np.einsum("n,knd->kd", weights**2, (terms - means[:, None]) ** 2))
    result: np.ndarray = np.nan_to_num(means / (errors + 1e-12), nan=1e12, posinf=1e12, neginf=-1e12)
    return result


def check_gradients(subject: Subject, scores: np.ndarray, remedy: str) -> Iterator[Check]:
    posterior: Any = subject.posterior
    kind, column = np.unravel_index(np.argmax(np.abs(scores)), scores.shape)
    name = columns(posterior.space.free.split(scores[0]), 0)[1](column)
    fault = "off centre" if kind == 0 else "too narrow" if scores[1, column] > 0 else "too wide"
    sentence = f"The pool of draws is {fault} in {name}, by the posterior's gradient."
    measure = "Largest z-score of the gradient identities"
    yield at_most("gradients", measure, np.abs(scores).max(), LARGEST_SCORE, sentence, remedy)


def check_discretisation(subject: Subject) -> Iterator[Check]:
    """How much wider than the posterior Langevin's steps leave the draws, over all latents and in the worst."""
    posterior: Any = subject.posterior
    engine: Any = subject.step.engine
    state = posterior.merged(subject.fresh_states(max(_LANGEVIN_DRAWS // posterior.size(), 16)))
    x, gradients, _ = _gradients(subject, state, np.zeros(posterior.space.size, bool))
    terms = -np.linalg.solve(state.root, (x - x.mean(0)).T).T * (gradients @ state.root) / engine.temperature
    terms = np.column_stack([terms, terms.mean(1)])
    # Chains are independent and their successive draws are not, so the error comes from each chain's mean.
    groups = terms.reshape(-1, posterior.size(), terms.shape[1]).mean(0 if posterior.size() >= 8 else 1)
    surely = groups.mean(0) - 3.5 * groups.std(0, ddof=1) / np.sqrt(len(groups))
    widening = np.sqrt(np.maximum(np.maximum(terms[:, -1].mean() * (surely[-1] > 1), surely.max()), 1.0))
    yield at_most(
        "discretisation",
        "Factor by which the steps widen the posterior",
        widening,
        _WIDEST,
        f"Langevin's steps are too coarse: they leave the draws {widening:.2f} times as wide as the posterior.",
        f"Lower step_size from {engine.step_size:g}, raise batch_size, or pass metropolis=True.",
    )
