"""Which engine serves a program when the user names none."""

from bayesbandit.contracts import Engine
from bayesbandit.inference.conjugate import Conjugate
from bayesbandit.program.program import Program


def default_engine(program: Program) -> Engine:
    return Conjugate()
