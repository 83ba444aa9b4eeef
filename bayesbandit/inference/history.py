"""All the rows seen, with identical ones merged, in buffers that compiled code can loop over."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayesbandit.numerics.keys import hashed

_LEAST_CAPACITY = 4096


class History(NamedTuple):
    """Loops run over the filled rows only, so spare capacity costs memory but no time."""

    rows: Array  # (capacity, width), packed
    counts: Array  # (capacity,): how often each was seen
    notes: Array  # (capacity,): the engine's own; 0 for a new row
    table: Array  # (2 * capacity,): a hash table of positions plus 1
    filled: Array
    keep: Array  # Forgetting that `counts` does not show yet: the true weights are `counts * keep`


def empty(width: int) -> History:
    capacity = _LEAST_CAPACITY
    blank: Any = np.zeros((capacity, width)), np.zeros(capacity), np.zeros(capacity), np.zeros(2 * capacity, np.int32)
    return History(*blank, np.zeros((), int), np.ones(()))  # type: ignore[call-arg]


def from_columns(rows: np.ndarray, counts: np.ndarray, notes: np.ndarray, keep: np.ndarray) -> History:
    """From the filled part of another history."""
    columns: Any = rows, counts, notes, None, np.array(len(rows)), keep
    return resized(History(*columns), _capacity_for(len(rows)))  # type: ignore[no-any-return]


def _capacity_for(rows: int) -> int:
    capacity = _LEAST_CAPACITY
    while capacity < rows:
        capacity *= 4  # Each size compiles anew, so a buffer doubles twice at a time
    return capacity


def _slot(history: History, row: Array) -> Array:
    """Where the table holds `row`, or else the free slot for it."""
    size = len(history.table)
    start = (hashed(lax.bitcast_convert_type(row, jnp.uint64), jnp.arange(len(row))).sum() % size).astype(int)

    def is_taken(slot: Array) -> Array:
        entry = history.table[slot]
        return (entry > 0) & jnp.any(history.rows[entry - 1] != row)

    return lax.while_loop(is_taken, lambda slot: (slot + 1) % size, start)


def append(history: History, row: Array, weight: Any = 1.0) -> History:
    slot = _slot(history, row)
    entry = history.table[slot]
    position = jnp.where(entry > 0, entry - 1, history.filled)
    return history._replace(
        rows=history.rows.at[position].set(row),
        counts=history.counts.at[position].add(weight / history.keep),
        table=history.table.at[slot].set((position + 1).astype(jnp.int32)),
        filled=history.filled + (entry == 0),
    )


def faded(history: History, keep: Any) -> History:
    return history._replace(keep=jnp.maximum(history.keep * keep, 1e-100))


def with_room(history: History, rows: int) -> History:
    """`history`, grown if it could not take `rows` more."""
    capacity = _capacity_for(int(history.filled) + rows)
    return history if capacity <= len(history.counts) else resized(history, capacity)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=1)
def resized(history: History, capacity: int) -> History:
    extra = capacity - len(history.counts)
    larger = history._replace(
        rows=jnp.pad(history.rows, ((0, extra), (0, 0))),
        counts=jnp.pad(history.counts, (0, extra)),
        notes=jnp.pad(history.notes, (0, extra)),
        table=jnp.zeros(2 * capacity, jnp.int32),
    )

    def enter(i: Array, table: Array) -> Array:
        return table.at[_slot(larger._replace(table=table), larger.rows[i])].set((i + 1).astype(jnp.int32))

    return larger._replace(table=lax.fori_loop(0, history.filled, enter, larger.table))


def fold(
    step: Callable[[Any, Array, Array, Array], Any],
    carry: Any,
    history: History,
    weights: Array,
    length: int,
    upto: Any = None,
) -> Any:
    """`carry = step(carry, rows, their weights, the first one's position)` for each chunk of `length` rows.

    Past `upto`, by default the filled rows, a chunk repeats a real row with no weight: an invalid one would
    make the gradient NaN however it was masked.
    """
    upto = history.filled if upto is None else upto

    def chunk(i: Array, carry: Any) -> Any:
        start = i * length
        rows, part = (lax.dynamic_slice_in_dim(x, start, length) for x in (history.rows, weights))
        real = start + jnp.arange(length) < upto
        return step(carry, jnp.where(real[:, None], rows, rows[0]), jnp.where(real, part, 0.0), start)

    return lax.fori_loop(0, -(-upto // length), chunk, carry)


def total(
    function: Callable[[Array, Array], Any], zero: Any, history: History, weights: Array, length: int, upto: Any = None
) -> Any:
    """The sum over chunks of `function(rows, weights)`, a pytree shaped like `zero`."""

    def add(carry: Any, rows: Array, part: Array, start: Array) -> Any:
        return jax.tree.map(jnp.add, carry, function(rows, part))

    return fold(add, zero, history, weights, length, upto)
