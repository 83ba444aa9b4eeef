"""Where an environment's contexts and features come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from bayesbandit.errors import InputError
from bayesbandit.live.inputs import TEXT, Levels, example_of, feature_table
from bayesbandit.live.labels import Labels
from bayesbandit.numerics.keys import as_threefry, derive
from bayesbandit.program.graph import Source, digest, evaluate, flatten
from bayesbandit.program.isolation import isolated
from bayesbandit.program.program import sample

_SEED, _ROUND = Source("seed"), Source("round")


@dataclass(frozen=True)
class Stream:
    """A function `(key, t, table)`. Equal streams compute the same, so they share compiled code.

    A user's table of numbers is passed to it and not baked in, so that a large one compiles no slower.
    """

    identity: Any
    each_round: bool
    draw: Callable[[Array, Array, Any], Any] = field(compare=False)


NOTHING = Stream(None, False, lambda key, t, table: None)


def context_stream(context: Any, levels: Levels) -> tuple[Stream, Any]:
    if context is None:
        return NOTHING, None
    if _is_random(context):
        return _traced("context", context, each_round=True), None
    return Stream("rows", True, lambda key, t, table: resample(key, table)), context_table(context, levels)


def feature_stream(features: Any, arms: Labels) -> tuple[Stream, Any]:
    if features is None:
        return NOTHING, None
    if _is_random(features):
        return _traced("features", features, each_round=not isinstance(features, Distribution)), None
    return Stream("table", False, lambda key, t, table: table), feature_table(features, arms)


def context_table(rows: Any, levels: Levels) -> Any:
    """An array or a dict of columns, with labels as codes."""
    example = example_of(rows, None, levels, True)
    columns = {source.name: np.array(batch) for source, batch in example.items() if batch is not TEXT}
    if len({len(column) for column in columns.values()}) != 1:
        lengths = {name: len(column) for name, column in columns.items()}
        raise InputError(f"The context needs numeric columns of one length (labels need levels=), but has {lengths}.")
    return columns.get(None, columns)


def resample(key: Array, table: Any) -> Any:
    row = jax.random.bits(key, (), jnp.uint64) % len(jax.tree.leaves(table)[0])
    return jax.tree.map(lambda column: column[row], table)


def _is_random(source: Any) -> bool:
    parts = list(source.values()) if isinstance(source, Mapping) else [source]
    return bool(parts) and all(map(callable, parts))


def _traced(what: str, source: Any, each_round: bool) -> Stream:
    """Tracing once fixes what the user's function does, whatever happens to its globals afterwards."""

    def draw(part: Any, key: Array, t: Array) -> Any:
        if isinstance(part, Mapping):
            keys = jax.random.split(key, len(part))
            return {name: draw(column, k, t) for (name, column), k in zip(part.items(), keys, strict=True)}
        return sample(part, key) if isinstance(part, Distribution) else part(as_threefry(key), t)

    names: list[Any] = []

    def columns(seed: Array, t: Array) -> list[Array]:
        drawn = draw(isolated(source), derive(seed, 0, 0), t)
        names.extend(drawn if isinstance(drawn, Mapping) else [None])
        return [jnp.asarray(drawn if name is None else drawn[name]) for name in names]

    try:
        jaxpr = jax.make_jaxpr(columns)(np.uint64(0), np.int64(0))
    except Exception as error:
        raise InputError(
            f"The environment's {what} could not be drawn. A function must take (key, t) and be written with "
            f"jax.random and jax.numpy. {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        ) from error
    nodes = flatten(jaxpr, [_SEED, _ROUND])

    def replay(key: Array, t: Array, table: None) -> Any:
        values = evaluate(nodes, {_SEED: jax.random.bits(key, (), jnp.uint64), _ROUND: t})
        return values[0] if names == [None] else dict(zip(names, values, strict=True))

    return Stream((digest(nodes), tuple(names)), each_round, replay)
