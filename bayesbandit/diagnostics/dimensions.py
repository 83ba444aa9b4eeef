"""Which axes of a site run over the arms, or over a column's levels. A length alone cannot tell."""

import contextlib
from collections.abc import Iterator

import jax

from bayesbandit.diagnostics.subject import Subject
from bayesbandit.errors import ModelError
from bayesbandit.live.labels import Labels
from bayesbandit.numerics.compilation import in_float64
from bayesbandit.program.graph import Node, Source, ancestors
from bayesbandit.program.indexing import indices, is_copy
from bayesbandit.program.tracing import read_signature, trace


@in_float64
def labelled_axes(subject: Subject) -> dict[str, dict[int, str]]:
    """By site and axis: "arm", or the name of a column with levels."""
    found: dict[str, dict[int, str]] = {}
    for name in labels_of(subject):
        for site, axis in sorted({*_grown(subject, name), *_picked(subject, name)}):
            if name not in found.setdefault(site, {}).values():
                found[site].setdefault(axis, name)
    return found


def labels_of(subject: Subject) -> dict[str, Labels]:
    return {**subject.levels, "arm": subject.arms}


def _nodes(subject: Subject) -> dict[str, Node]:
    return {name: site.data for name, site in subject.program.latents.items()} | subject.program.derived


def _grown(subject: Subject, name: str) -> Iterator[tuple[str, int]]:
    """The axes that grow by one when the model is given one more arm or level."""
    signature, length = read_signature(subject.model, subject.levels), len(labels_of(subject)[name])
    counts = {f"n_{column}": len(labels) for column, labels in subject.levels.items()} | {"n_arms": len(subject.arms)}
    counts["n_arms" if name == "arm" else f"n_{name}"] += 1
    inputs = {
        field.source: jax.ShapeDtypeStruct(field.shape, field.dtype)
        for field in subject.program.layout.fields
        if field.source.kind == "reward" or signature.names(field.source.kind)
    }
    with contextlib.suppress(ModelError):  # The model holds a table of its own, with one entry for each
        traced = trace(subject.model, {k: n for k, n in counts.items() if signature.names(k)}, inputs, 2)(False)
        larger = {site.name: site.data for site in traced.sites} | traced.recorded
        for site, node in _nodes(subject).items():
            for axis, pair in enumerate(zip(node.shape, larger.get(site, node).shape, strict=False)):
                if pair == (length, length + 1):
                    yield site, axis


def _picked(subject: Subject, name: str) -> Iterator[tuple[str, int]]:
    """The axes along which the arm or the level picks from a site, or from a table made of it in its shape."""
    program, length = subject.program, len(labels_of(subject)[name])
    source = Source("arm") if name == "arm" else Source("context", name)
    for node in ancestors([program.value_node, *jax.tree.leaves([site.base for site in program.observed.values()])]):
        for index in indices(node) if node.operation == "gather" else ():
            table = node.inputs[0]
            if index.written.sources == {source} and is_copy(index.written) and table.shape[index.axis] == length:
                made_of = ancestors([table], lambda part, shape=table.shape: part.shape != shape or _mixes(part))  # type: ignore[misc]
                yield from (
                    (site, index.axis)
                    for site, own in _nodes(subject).items()
                    if own in made_of and own.shape == table.shape
                )


def _mixes(node: Node) -> bool:
    """Whether an element of the result may come from other places of an operand."""
    return node.operation in ("dot_general", "transpose", "gather", "rev", "sort", "triangular_solve", "reshape")
