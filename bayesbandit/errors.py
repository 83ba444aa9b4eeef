"""The errors that a user can cause and mend."""


class ModelError(ValueError):
    """The model cannot be read, or cannot be served by the engine or environment asked for."""


class InputError(ValueError):
    """An argument or a row of data is wrong. The call that raised it changed nothing."""


def require_count(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, but it is {value!r}.")
    return int(value.__index__())


class InferenceWarning(RuntimeWarning):
    """An engine could not reach the posterior, so decisions may rest on a wrong one."""

    ADVICE = "Check that the rewards are possible under the model, or try another engine."


class EvaluationWarning(UserWarning):
    """A log cannot tell what a policy would earn."""
