"""Each arm's regret and gain, by the best method that a belief allows."""

import functools
from typing import Literal

import jax.numpy as jnp
from jax import Array

from bayesbandit.contracts import Atoms, Belief, Columns
from bayesbandit.numerics.compilation import one_at_a_time
from bayesbandit.numerics.keys import hashed
from bayesbandit.policies.ids.integration import FEW_ARMS, integrate
from bayesbandit.policies.ids.measures import Assessment
from bayesbandit.policies.ids.weighing import best_arms, mutual_gains, variance_gains, weigh

Information = Literal["variance", "best_arm", "parameters"]


def sound_measure(belief: Belief) -> Information:
    """The variance is cheapest, but blind to all that a reward tells other than by its mean."""
    return "variance" if belief.mean_suffices and not belief.finite else "best_arm"


def assess(key: Array, belief: Belief, information: Information, draws: int) -> Assessment:
    """Regret, gain and the probability of being best, each `(arms,)`."""
    marginals, available = belief.marginals(), belief.available
    if information == "parameters" and (gain := belief.parameter_information()) is not None:
        return assess(key, belief, "variance", draws)._replace(gain=gain)
    if marginals is not None and (information == "variance" or (information == "best_arm" and marginals.updates)):
        integral = functools.partial(integrate, marginals, available, mutual=information == "best_arm")
        return integral() if len(available) <= FEW_ARMS else one_at_a_time(integral)
    return one_at_a_time(lambda: _assess_points(key, belief, information, draws))


def _assess_points(key: Array, belief: Belief, information: Information, draws: int) -> Assessment:
    available = belief.available
    if information == "variance":
        predictions = belief.predictions(key, draws)
        gains = variance_gains(predictions, best_arms(predictions.values, available), len(available))
        return weigh(predictions.weights, predictions.values, available, gains, belief.finite)
    atoms = belief.atoms(key, draws)
    return _assess_atoms(key, atoms, information, best_arms(atoms.values(), available), len(available), belief.finite)


def assess_contexts(key: Array, belief: Belief, information: Information, draws: int, contexts: Columns) -> Assessment:
    """The same for the present context and then each of `contexts`, with gains about the best arms of them all."""
    atoms = belief.atoms(key, draws)
    best = atoms.over_contexts(contexts, lambda there: best_arms(there.values(), there.query.available))
    # Points are of one class where they agree in every context.
    marks = hashed(hashed(jnp.uint64(0), jnp.arange(len(best)))[:, None], best).sum(0)
    classes = jnp.unique(marks, return_inverse=True, size=len(marks))[1]
    result: Assessment = atoms.over_contexts(
        contexts, lambda there: _assess_atoms(key, there, information, classes, len(marks), belief.finite)
    )
    return result


def _assess_atoms(
    key: Array, atoms: Atoms, information: Information, classes: Array, count: int, finite: bool
) -> Assessment:
    if information == "variance":
        gains = variance_gains(atoms.predictions(), classes, count)
    else:
        gains = mutual_gains(key, atoms, classes, count)
    assessment = weigh(atoms.weights, atoms.values(), atoms.query.available, gains, finite)
    return assessment._replace(gain=gains[1]) if information == "parameters" else assessment
