"""What Gaussian approximations share: they are refitted on a schedule, since updates alone drift for good."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Refreshing


class Fit(NamedTuple):
    gaussian: Any
    rows: Any
    due: Any  # The number of rows at which to refit
    failed: Any


class Scheduled(Refreshing):
    def outdated(self, state: Fit, rows: Any, keep: Any = 1.0) -> Fit:
        return state._replace(rows=keep * state.rows + rows, due=0 * state.due)

    def stale(self, state: Fit) -> Array:
        return jnp.asarray(state.rows >= state.due)

    def failed(self, state: Fit) -> Array:
        return jnp.asarray(state.failed)
