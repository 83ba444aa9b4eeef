"""Weighted values of the latents, and what the program makes of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandit.contracts import Atoms, Columns, Latents, Predictions, Query, Row
from bayesbandit.errors import InputError
from bayesbandit.numerics.compilation import run_once
from bayesbandit.program import outcomes
from bayesbandit.program.layout import in_words
from bayesbandit.program.likelihood import log_likelihood
from bayesbandit.program.program import Program
from bayesbandit.program.validity import Validity

_NUMBERS_AT_ONCE = 2**18


@dataclass
class LatentAtoms(Atoms):
    program: Program
    query: Query
    points: Latents
    weights: Array

    def values(self) -> Array:
        return jax.vmap(self.program.values, (0, None), 1)(self.points, self.query)

    def predictions(self) -> Predictions:
        def moments(point: Latents) -> Any:
            return self.query.over_arms(lambda row: outcomes.moments(self.program, point, row))

        means, variances = jax.vmap(moments, out_axes=1)(self.points)
        return Predictions(self.weights, self.values(), means, variances @ self.weights)

    def over_outcomes(self, key: Array, function: Callable[[Array], Any]) -> Any:
        def after(row: Row) -> tuple[Array, Any]:
            def fit(point: Latents) -> Array:
                possible = outcomes.can_happen(self.program, point, row)
                return jnp.where(possible, log_likelihood(self.program, point, row), -jnp.inf)

            joint = jnp.log(self.weights) + jax.vmap(fit)(self.points)
            joint = jnp.where(jnp.isnan(joint), -jnp.inf, jnp.minimum(joint, 1e300))
            peak = jnp.maximum(joint.max(), -1e300)
            weights = jnp.exp(joint - peak)
            total = jnp.maximum(weights.sum(), 1e-300)
            return jnp.where(total < 1, -jnp.inf, peak + jnp.log(total)), function(weights / total)

        def expectation(arm: Array) -> Any:
            # All arms share the key, so that errors of sampling move their results together.
            row = self.query.row(arm)
            rewards, complete = outcomes.outcomes(self.program, key, self.points, self.weights, row)
            evidence, results = jax.vmap(lambda reward: after(row._replace(reward=reward)))(rewards)
            chances = jnp.where(complete, jnp.exp(evidence), jnp.isfinite(evidence))
            return jax.tree.map(lambda x: chances @ x / jnp.maximum(chances.sum(), 1e-300), results)

        arms, size = jnp.arange(len(self.query.available)), len(self.weights)
        most = max(_NUMBERS_AT_ONCE // (size * outcomes.outcome_count(self.program, size)), 1)
        # A batch that divides the arms spares compiling the whole again for a remainder.
        batch = max(count for count in range(1, min(most, len(arms)) + 1) if len(arms) % count == 0)
        return jax.lax.map(expectation, arms, batch_size=batch)

    def over_contexts(self, contexts: Columns, function: Callable[[Atoms], Any]) -> Any:
        """The other contexts have the query's features, and all arms available."""
        contexts, own = _as_contexts(self.program, contexts), self.query
        rows = jax.tree.map(
            lambda first, rest: jnp.concatenate([first[None], rest]), _read(self.program, own), contexts
        )
        count = len(jax.tree.leaves(rows)[0])
        available = own.available | (jnp.arange(count) > 0)[:, None]
        return jax.lax.map(
            lambda part: function(replace(self, query=Query(part[0], own.features, part[1]))), (rows, available)
        )


def _read(program: Program, query: Query) -> Columns:
    """The query's context, less any columns that the model does not read."""
    names = [field.source.name for field in program.layout.by_kind["context"]]
    return {name: query.context[name] for name in names} if isinstance(query.context, dict) else query.context


def _as_contexts(program: Program, contexts: Columns) -> Columns:
    """A policy's own rows of context, checked against the model."""
    fields, columns = program.layout.by_kind["context"], {}
    if not fields:
        raise InputError("The policy has contexts=, but the model reads no context.")
    for field in fields:
        given = contexts.get(field.source.name) if isinstance(contexts, dict) else contexts
        if given is None or given.shape[1:] != field.shape or isinstance(contexts, dict) == (field.source.name is None):
            raise InputError(f"The policy's contexts= must hold {in_words(field.source)}, in rows of {field.shape}.")
        if field.dtype.kind != "f" and np.any(given % 1):
            raise InputError(f"In the policy's contexts=, {in_words(field.source)} must be whole numbers.")
        columns[field.source.name] = given.astype(field.dtype)
    result = columns.get(None, columns)
    _require_valid(program, result)
    return result


def _require_valid(program: Program, contexts: Columns) -> None:
    if program.layout.by_kind["features"]:  # Validity may then depend on what only a decision shows
        return
    with jax.core.eval_context():  # The rows are known, though a decision is being traced
        validity, everyone = Validity(program), np.ones(program.n_arms, bool)
        check = jax.vmap(lambda context: validity.of_query(Query(context, None, jnp.asarray(everyone))))
        faults = run_once(lambda: check(contexts))
    if faults.any():
        i = int(np.argmax(faults > 0))
        raise InputError(f"In row {i} of the policy's contexts=, {validity.complaint(int(faults[i]))}.")
