"""Feeding batches of any length to compiled code through a few fixed lengths."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_CHUNK_NUMBERS = 2**19  # Keeps a chunk's work within the processor's cache
_LEAST_LENGTH = 16


def length_of(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def padded(batch: Any, length: int) -> Any:
    """The padding repeats a real row."""
    count = length_of(batch)
    if length == count:
        return batch
    return jax.tree.map(lambda x: np.concatenate([x, np.broadcast_to(x[-1], (length - count, *x.shape[1:]))]), batch)


def chunks(batch: Any, numbers_per_row: int) -> list[tuple[Any, int]]:
    """`batch` cut into padded pieces of one length, each with its count of real rows."""
    count, length = length_of(batch), _LEAST_LENGTH if numbers_per_row * _LEAST_LENGTH <= _CHUNK_NUMBERS else 1
    while length < count and 8 * length * numbers_per_row <= _CHUNK_NUMBERS:
        length *= 8
    return [
        (
            padded(jax.tree.map(lambda x, start=start: x[start : start + length], batch), length),
            min(length, count - start),
        )
        for start in range(0, count, length)
    ]


def in_chunks(function: Callable[[Any], Any], batch: Any, numbers_per_row: int) -> Any:
    """A compiled row-wise `function` of a NumPy batch, in NumPy."""
    results = [function(chunk) for chunk, _ in chunks(batch, numbers_per_row)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: length_of(batch)], *results)
