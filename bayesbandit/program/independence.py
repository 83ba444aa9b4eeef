"""Proving that no row of a model depends on another, so that it can be evaluated a row at a time.

The model is traced at two row counts. An axis whose length differs between the traces is the row axis. Each
operation must carry that axis through without mixing along it, and no number may follow the row count.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.program.graph import RESHAPES, Node, ancestors, body_graph, inner_jaxprs
from bayesbandit.program.indexing import indices
from bayesbandit.program.tracing import Trace, reads_rows

ROW_COUNTS = (1019, 1021)

_ALONG_AXIS = {"sort": "dimension", "rev": "dimensions"} | dict.fromkeys(
    ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), "axis"
)
_ON_MATRICES = frozenset({"qr", "geqrf", "geqp3", "householder_product", "svd", "lu", "tridiagonal_solve"})
_WINDOWED = ("reduce_window", "conv", "fft", "select_and", "random", "threefry", "pure_callback", "io_callback")


class _Mixing(Exception):
    """Its message completes "Site 'x' ..."."""


def require_independent_rows(first: Trace, second: Trace) -> None:
    """Raise `ModelError`, naming the site, unless the traces at `ROW_COUNTS` prove independence."""
    if [site.name for site in first.sites] != [site.name for site in second.sites]:
        raise ModelError(
            "The model has a site for each row. Write one site whose distribution and `obs` have the row axis."
        )
    for site, twin in zip(first.sites, second.sites, strict=True):
        if not site.observed and site.data.shape != twin.data.shape:
            raise ModelError(
                f"Latent site {site.name!r} has a value for each row, but rows must be independent given the "
                "latent sites. Move it out of the plate of rows, or integrate it out (for instance with "
                "NegativeBinomial2, StudentT or MixtureSameFamily). If it is an outcome, pass it as `obs=`."
            )
        if site.terms != twin.terms and math.prod(site.terms) != ROW_COUNTS[0] and site.family != "Unit":
            raise ModelError(
                f"Site {site.name!r} must have one likelihood term for each row, but {ROW_COUNTS[0]} rows give "
                f"it the shape {site.terms}. Make its parameters (n,) like the reward, not (n, 1)."
            )
        if site.terms != twin.terms and not reads_rows(site):
            raise ModelError(
                f"Site {site.name!r} reads no row, yet is counted once for each. Move it out of the plate of rows."
            )
    parts = [(site.name, site, twin) for site, twin in zip(first.sites, second.sites, strict=True)]
    if "value" in first.recorded:
        parts.append(("value", first.recorded["value"], second.recorded["value"]))  # type: ignore[arg-type]
    for name, part, twin in parts:
        try:
            _check(jax.tree.leaves(part), jax.tree.leaves(twin))
        except _Mixing as mixing:
            raise ModelError(
                f"Site {name!r} {mixing}, but rows must be independent given the latent sites. Compute each "
                "row from its own arm, context and features; standardise or lag data before passing it."
            ) from None


def _check(outputs: Sequence[Node], twins: Sequence[Node]) -> None:
    nodes, others = ancestors(outputs), ancestors(twins)
    if [node.operation for node in nodes] != [node.operation for node in others]:
        raise _Mixing("is computed in a way that depends on the number of rows")
    twin = dict(zip(nodes, others, strict=True))
    axis = {node: _row_axis(node, twin[node]) for node in nodes}
    positional: set[Node] = set()  # Depend on a row's position or on the row count
    for node in nodes:
        if _counts_rows(node, twin[node], axis[node]):
            positional.add(node)
        elif node.call is not None:
            if any(axis[operand] is not None for operand in node.inputs) and _mixes(node, axis):
                raise _Mixing(f"combines rows through {node.spelling}")
            if positional.intersection(node.inputs) and not _picks_own_row(node, axis, positional):
                positional.add(node)
            for body, other in zip(inner_jaxprs(node.params), inner_jaxprs(twin[node].params), strict=True):
                _check(body_graph(body), body_graph(other))
    if positional.intersection(outputs):
        raise _Mixing("depends on the number of rows, or on a row's position among them")


def _row_axis(node: Node, twin: Node) -> int | None:
    differing = [i for i, (a, b) in enumerate(zip(node.shape, twin.shape, strict=True)) if a != b]
    if [(node.shape[i], twin.shape[i]) for i in differing] not in ([], [ROW_COUNTS]):
        raise _Mixing(f"combines rows through {node.spelling if node.call else 'a constant'}")
    return differing[0] if differing else None


def _counts_rows(node: Node, twin: Node, axis: int | None) -> bool:
    if node.operation == "iota":
        return bool(node.params["dimension"] == axis)
    if not isinstance(node.constant, np.ndarray) or twin.constant is None:
        return False
    if axis is None:
        return not np.array_equal(node.constant, twin.constant, equal_nan=True)
    one_row = node.constant.take([0], axis)
    return not (np.all(node.constant == one_row) and np.all(twin.constant == one_row))


def _is_row_number(node: Node, axis: dict[Node, int | None]) -> bool:
    if node.operation == "iota":
        return bool(node.params["dimension"] == axis[node])
    if node.constant is None or axis[node] is None:
        return False
    return np.array_equal(node.constant.ravel(), np.arange(ROW_COUNTS[0]))


def _picks_own_row(node: Node, axis: dict[Node, int | None], positional: set[Node]) -> bool:
    """`table[arange(n), ...]`, where a position is used only to stay in its row."""
    if node.operation == "dynamic_slice" and axis[node] is not None:  # `table[:, i]` has all rows from any start
        return positional.intersection(node.inputs) == {node.inputs[1 + axis[node]]}  # type: ignore[operator]
    if not node.inputs or positional.intersection(node.inputs) - set(node.inputs[1:2]):
        return False
    used = [index for index in indices(node) if index.node in positional]
    return len(used) == 1 and used[0].axis == axis[node.inputs[0]] and _is_row_number(used[0].written, axis)


def _mixes(node: Node, axis: dict[Node, int | None]) -> bool:
    """Whether an operation that is given rows fails to keep them apart."""
    operation, params, table = node.operation, node.params, node.inputs[0]
    along, result = axis[table], axis[node]
    if result is None:
        return not inner_jaxprs(params)  # A loop's counter has no rows; its body is checked on its own
    if operation in _ALONG_AXIS:
        return along in np.atleast_1d(params[_ALONG_AXIS[operation]])
    if operation in RESHAPES and along is not None:
        return math.prod(table.shape[:along]) != math.prod(node.shape[:result])
    if operation == "pad" and along is not None:
        return any(params["padding_config"][along])
    if operation == "dynamic_update_slice":
        return axis[node.inputs[1]] != result
    if operation == "top_k":
        return along == params.get("axis", -1) % len(table.shape)
    if operation in _ON_MATRICES:
        return any(axis[x] in (len(x.shape) - 2, len(x.shape) - 1) for x in node.inputs)
    if operation == "conv_general_dilated":
        return along != params["dimension_numbers"].lhs_spec[0] or axis[node.inputs[1]] is not None
    if operation.startswith("reduce_window") and along is not None:
        return params["window_dimensions"][along] > 1 or any(params["padding"][along])
    if operation == "scan":
        return bool(params["length"] == ROW_COUNTS[0])
    if operation == "triangular_solve":
        return result == len(node.shape) - (2 if params["left_side"] else 1)
    if along is not None and (operation == "gather" or operation.startswith("scatter")):
        numbers = params["dimension_numbers"]
        picked = numbers.start_index_map if operation == "gather" else numbers.scatter_dims_to_operand_dims
        own = [index for index in indices(node) if index.axis == along and _is_row_number(index.written, axis)]
        return along in picked and not own
    return operation.startswith(_WINDOWED)
