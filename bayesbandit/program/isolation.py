"""Giving a user's function private views of the NumPy arrays that it refers to.

JAX remembers, by identity, the precision in which it first met a NumPy array. If our float64 trace and the
user's float32 `MCMC` saw the same array object, whichever came second would crash. A view is another object.
It can also be indexed by a traced `arm`, as the original can be by a concrete one under `MCMC`.
"""

import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_LIBRARIES = frozenset({"jax", "jaxlib", "numpy", "numpyro", "scipy", "pandas", "builtins"})
_DEPTH = 8  # References followed from the function
_WIDEST = 1000  # A longer list or dict is data, and holds no parameters of a model


class _Table(np.ndarray):
    def __getitem__(self, index: Any) -> Any:
        if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(index)):
            return jnp.asarray(self)[index]
        return super().__getitem__(index)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def isolated(value: Any, names: frozenset[str] = frozenset(), path: tuple[int, ...] = ()) -> Any:
    """`value` with views in place of the arrays within it, or `value` itself where it holds none.

    `names` are the attributes that the referring code mentions, and `path` guards against cycles.
    """
    if type(value) is np.ndarray:
        return value.view(_Table)
    if id(value) in path or len(path) > _DEPTH:
        return value

    def changes(parts: dict[Any, Any], names: frozenset[str] = names) -> dict[Any, Any]:
        results = {key: isolated(part, names, (*path, id(value))) for key, part in parts.items()}
        return {key: result for key, result in results.items() if result is not parts[key]}

    if isinstance(value, types.FunctionType):
        return value if _is_library(value.__module__) else _isolated_function(value, changes)
    if isinstance(value, types.MethodType):
        changed = changes({"function": value.__func__, "owner": value.__self__})
        return types.MethodType(changed.get("function", value.__func__), changed.get("owner", value.__self__))
    if isinstance(value, functools.partial):
        parts = {"func": value.func, "args": value.args, "keywords": value.keywords}
        parts |= changes(parts)
        return functools.partial(parts["func"], *parts["args"], **parts["keywords"])  # type: ignore
    if isinstance(value, dict | list | tuple):
        leaves, structure = jax.tree.flatten(value, lambda part: part is not value)
        changed = changes(dict(enumerate(leaves))) if len(leaves) <= _WIDEST else {}
        return structure.unflatten([changed.get(i, x) for i, x in enumerate(leaves)]) if changed else value
    if isinstance(value, types.ModuleType):
        mentioned = {} if _is_library(value.__name__) else {k: v for k, v in vars(value).items() if k in names}
        changed = changes(mentioned)
        return types.SimpleNamespace(**vars(value) | changed) if changed else value
    foreign = _is_library(type(value).__module__) and not type(value).__module__.startswith("numpyro")
    if not foreign and (changed := changes(getattr(value, "__dict__", {}))):
        value = copy.copy(value)
        vars(value).update(changed)
    return value


def _isolated_function(function: types.FunctionType, changes: Any) -> types.FunctionType:
    names = frozenset(_names(function.__code__))
    cells = function.__closure__ or ()
    outer = changes({k: v for k, v in function.__globals__.items() if k in names}, names)
    enclosed = changes({i: cell.cell_contents for i, cell in enumerate(cells) if cell != types.CellType()}, names)
    defaults = changes({"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}, names)
    if not (outer or enclosed or defaults):
        return function
    closure = tuple(types.CellType(enclosed[i]) if i in enclosed else cell for i, cell in enumerate(cells))
    twin = types.FunctionType(function.__code__, function.__globals__ | outer, closure=closure)
    for attribute in ("__defaults__", "__kwdefaults__"):
        setattr(twin, attribute, defaults.get(attribute, getattr(function, attribute)))
    return twin
