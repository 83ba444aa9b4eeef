"""From the words on a command line to models and policies."""

import ast
import inspect
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import bayesbandit
from bayesbandit.errors import InputError, ModelError

_SETTINGS = ("arms", "context", "features", "levels", "parameters")


def load_model(text: str) -> tuple[Any, dict[str, Any]]:
    """The model that `text` names, and the arguments of `Environment` that its file defines."""
    file, colon, name = text.rpartition(":")
    if not (colon and name.isidentifier()):
        file, name = text, ""
    path = Path(file)
    if not path.is_file():
        if path.suffix == ".py" and "(" not in text:
            raise InputError(f"There is no file {file}.")
        return build(text, "model", classes_of(bayesbandit.models)), {}
    names = _run(path)
    own = [key for key, value in names.items() if inspect.isfunction(value) and value.__module__ == names["__name__"]]
    own = [key for key in own if key not in _SETTINGS]
    name = name or (own[0] if len(own) == 1 and "model" not in names else "model")
    if not callable(names.get(name)):
        raise InputError(f"{file} has no function {name!r}. It defines {own}: choose one with {file}:NAME.")
    return names[name], {key: names[key] for key in _SETTINGS if key in names}


def _run(path: Path) -> dict[str, Any]:
    """Run the file as Python would, with its folder importable, but skip its `__main__` block."""
    sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}," if lines else ""
        raise ModelError(f"{path}{place} failed with {type(error).__name__}: {error}") from error


def classes_of(package: ModuleType) -> dict[str, type]:
    """The classes that are defined within a package and exported by it."""
    exported = {name: getattr(package, name) for name in package.__all__}
    return {name: value for name, value in exported.items() if value.__module__.startswith(package.__name__)}


def build(text: str, noun: str, classes: Mapping[str, type]) -> Any:
    """An instance from `Name` or `Name(key=literal, ...)`. The name may be cut short or to initials, in any case."""
    name, bracket, rest = text.partition("(")
    wanted = name.strip().replace("-", "").replace("_", "").lower()
    found = [key for key in classes if key.lower() == wanted]
    found = found or [key for key in classes if key.lower().startswith(wanted)]
    found = found or [key for key in classes if "".join(filter(str.isupper, key)).lower() == wanted]
    if len(found) != 1:
        raise InputError(f"{name!r} does not name one {noun}. The built-in ones are {', '.join(found or classes)}.")
    try:
        call: Any = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return classes[found[0]](*map(ast.literal_eval, call.args), **keywords)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{text!r} must have the form {found[0]}(name=number, ...): {error}") from error
