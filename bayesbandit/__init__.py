"""Bayesian bandits from plain NumPyro functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesbandit import models, policies
    from bayesbandit.agent import Agent
    from bayesbandit.errors import InputError, ModelError
    from bayesbandit.experiment import Result, simulate
    from bayesbandit.experiments.environment import Environment
    from bayesbandit.inference.conjugate import Conjugate
    from bayesbandit.policies import BayesUCB, ThompsonSampling

# Names load on first use, so that the command line answers without waiting for JAX.
_HOMES = {
    "Agent": "agent",
    "BayesUCB": "policies",
    "Conjugate": "inference.conjugate",
    "Environment": "experiments.environment",
    "InputError": "errors",
    "ModelError": "errors",
    "Result": "experiment",
    "ThompsonSampling": "policies",
    "simulate": "experiment",
}

__all__ = [
    "Agent",
    "BayesUCB",
    "Conjugate",
    "Environment",
    "InputError",
    "ModelError",
    "Result",
    "ThompsonSampling",
    "models",
    "policies",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
