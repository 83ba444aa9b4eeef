"""Proving that a scale is a known multiple of a power of one positive latent, as normal-inverse-gamma needs."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandit.program.affine import MOVES, Blocked, latent_steps, linear_operands, move
from bayesbandit.program.graph import Node, evaluate, is_filled_with, keeps_values, stripped

_POWERS = {"sqrt": Fraction(1, 2), "cholesky": Fraction(1, 2), "rsqrt": Fraction(-1, 2), "square": Fraction(2)}
_ON_MATRICES = ("cholesky", "triangular_solve")


def degree(target: Node, what: str) -> Fraction:
    """The power p for which multiplying the latent by c multiplies `target` by c^p."""
    degrees: dict[Node, Fraction] = {}
    for node in latent_steps(target):
        of = [degrees.get(operand, Fraction(0)) for operand in node.inputs]
        operation, summed = node.operation, _summed(node)
        if not node.latents:
            degrees[node] = Fraction(0)
        elif node.source is not None:
            degrees[node] = Fraction(1)
        elif operation in _POWERS:
            degrees[node] = of[0] * _POWERS[operation]
        elif operation == "integer_pow":
            degrees[node] = of[0] * node.params["y"]
        elif operation == "pow" and (power := stripped(node.inputs[1]).constant) is not None and power.size == 1:
            degrees[node] = of[0] * Fraction(float(power.item()))
        elif operation == "mul":
            degrees[node] = of[0] + of[1]
        elif operation in ("div", "triangular_solve"):
            degrees[node] = of[0] - of[1] if operation == "div" else of[1] - of[0]
        elif {x for x in node.inputs if x.latents} <= set(summed) and len({degrees[x] for x in summed}) == 1:
            degrees[node] = degrees[summed[0]]
        else:
            raise Blocked(f"{what} is not a power of {node.latents[0]!r}: it goes through {node.spelling}")
    return degrees[target]


def _summed(node: Node) -> list[Node]:
    """The operands that a sum or a move puts side by side, and which must therefore scale alike."""
    count = len(node.inputs)
    if node.operation in MOVES:
        positions = linear_operands(node)
    elif node.operation in ("add", "sub", "select_n"):
        positions = range(node.operation == "select_n", count)
    else:
        positions = [0] if node.operation == "convert_element_type" and keeps_values(node) else []
    return [node.inputs[i] for i in positions if not is_filled_with(node.inputs[i], 0)]


def selectors(target: Node) -> list[Node]:
    """The indices that `owners` needs to evaluate."""
    moves = [node for node in latent_steps(target) if node.latents and node.operation in MOVES]
    return [x for node in moves for i, x in enumerate(node.inputs) if i not in MOVES[node.operation](len(node.inputs))]


def owners(target: Node, given: Mapping[Any, Any]) -> Array:
    """The least and, negated, the greatest element of the latent that enters each element of `target`.

    They lie along a last axis of two, and are infinite where none enters.
    """
    found: dict[Node, Array] = {}
    for node in latent_steps(target):
        if not node.latents:
            found[node] = jnp.full((*node.shape, 2), jnp.inf)
        elif node.source is not None:
            found[node] = jnp.arange(node.size).reshape(*node.shape, 1) * jnp.array([1.0, -1.0])
        elif node.operation in MOVES:
            moved = MOVES[node.operation](len(node.inputs))
            found[node] = move(
                node, [found[x] if i in moved else evaluate(x, given) for i, x in enumerate(node.inputs)]
            )
        else:
            parts = [found[operand] for operand in node.inputs]
            if node.operation in _ON_MATRICES:
                parts = [part.min((-3, -2), keepdims=True) for part in parts]
            found[node] = jnp.stack([jnp.broadcast_to(part, (*node.shape, 2)) for part in parts]).min(0)
    return found[target]
