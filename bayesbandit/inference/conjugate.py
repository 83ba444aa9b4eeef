"""The exact engine."""

from dataclasses import dataclass

from bayesbandit.contracts import Engine, Posterior
from bayesbandit.errors import ModelError
from bayesbandit.inference.beta import BetaPosterior
from bayesbandit.inference.dirichlet import DirichletPosterior
from bayesbandit.inference.gamma import GammaPosterior
from bayesbandit.inference.gaussian import GaussianPosterior
from bayesbandit.inference.hypotheses import HypothesisPosterior
from bayesbandit.program.counting import Counting
from bayesbandit.program.finite import Finite
from bayesbandit.program.linear import Linear
from bayesbandit.program.program import Program
from bayesbandit.program.structure import prove


@dataclass(frozen=True)
class Conjugate(Engine):
    """The exact posterior of a model that is proved conjugate. Any other model is refused.

    It serves Beta-Bernoulli, Beta-Binomial, Gamma-Poisson, Gamma-Exponential and Dirichlet-Categorical pairs
    selected by arm or group, and Gaussian linear models with known noise or a normal-inverse-gamma prior.
    It also serves any likelihood whose latents are all discrete, with up to 100,000 joint values.
    """

    def bind(self, program: Program) -> Posterior:
        structure = prove(program)
        if isinstance(structure, Linear):
            return GaussianPosterior(program, structure)
        if isinstance(structure, Counting):
            family = {"Beta": BetaPosterior, "Gamma": GammaPosterior, "Dirichlet": DirichletPosterior}
            return family[structure.family](program, structure)  # type: ignore[abstract]
        if isinstance(structure, Finite):
            return HypothesisPosterior(program, structure)
        raise ModelError(
            f"Conjugate() cannot serve this model: {structure.sentence}. Leave inference= out for an engine that can."
        )
