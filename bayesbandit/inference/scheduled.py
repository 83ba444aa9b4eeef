"""What Gaussian approximations share: they are refitted on a schedule, since updates alone drift for good."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Refreshing, Row
from bayesbandit.numerics.padding import length_of


class Fit(NamedTuple):
    gaussian: Any
    rows: Any
    due: Any  # The number of rows at which to refit
    failed: Any


class Scheduled(Refreshing):
    def update_many(self, state: Fit, rows: Row) -> Fit:
        return state._replace(rows=state.rows + length_of(rows), due=0 * state.due)

    def stale(self, state: Fit) -> Array:
        return jnp.asarray(state.rows >= state.due)

    def failed(self, state: Fit) -> Array:
        return jnp.asarray(state.failed)
