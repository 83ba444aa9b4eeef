"""An agent in a file. The format is described in docs/formats.md."""

import os
from typing import Any, TypeVar

import numpy as np

from bayesbandit import archive
from bayesbandit.contracts import Engine, Policy
from bayesbandit.live import identity
from bayesbandit.live.binding import Binding
from bayesbandit.live.core import Core
from bayesbandit.live.log import Change
from bayesbandit.live.settings import Settings
from bayesbandit.live.tables import Shelf
from bayesbandit.program.tracing import Model

_FORMAT = 1
# Raised when an engine's or a policy's state changes its meaning. Older files are then refitted from their rows.
_STATE_FORMAT = 1

Kind = TypeVar("Kind", bound=Core)


def _state_names(binding: Binding) -> list[Any]:
    return [_STATE_FORMAT, repr(binding.step.engine), type(binding.step.policy).__name__]


def save(agent: Core, path: str | os.PathLike[str]) -> None:
    header: dict[str, Any] = {"settings": agent._settings.to_json(), "changes": agent._changes, "model": None}
    arrays = {}
    if (binding := agent._binding) is not None:
        ledger, learner, leaves = binding.ledger, binding.learner, binding.learner.snapshot()
        header |= {"model": identity.describe(binding), "state": _state_names(binding), "first": learner.first}
        header["origin"] = binding.log.origin
        arrays = {"log": binding.log.data, "calls": np.array(binding.log.calls), "decisions": ledger.data}
        for name, shelf in (("features", ledger.features), ("masks", ledger.masks)):
            arrays[name] = np.concatenate(shelf.items or [np.zeros(0)])
            arrays[f"{name}_sizes"] = np.fromiter(map(len, shelf.items), int)
        arrays |= {f"state_{i}": leaf for i, leaf in enumerate(leaves)}
    archive.write(path, "agent", _FORMAT, header, arrays)


def _fill(shelf: Shelf, flat: np.ndarray, sizes: np.ndarray) -> None:
    ends = sizes.cumsum().tolist()
    shelf.adopt([flat[start:end] for start, end in zip([0, *ends], ends, strict=False)])


def load(
    kind: type[Kind],
    path: str | os.PathLike[str],
    model: Model,
    policy: Policy | None,
    engine: Engine | None,
    refit: bool,
) -> Kind:
    header, arrays = archive.read(path, "agent", _FORMAT)
    agent = kind.__new__(kind)
    agent._start(model, Settings.from_json(header["settings"], policy, engine), [Change(*c) for c in header["changes"]])
    if header["model"] is None:
        return agent
    binding = agent._binding = agent._bound_to(identity.example_in(header["model"]))
    same = identity.is_same_model(header["model"], binding, refit, "To refit it to the saved history, pass refit=True.")
    log, ledger = binding.log, binding.ledger
    log.extend(arrays["log"])
    log.calls.frombytes(arrays["calls"].astype(np.int64).tobytes())
    ledger.extend(arrays["decisions"])
    ledger.mark_observed(log["decision"])
    for name, shelf in (("features", ledger.features), ("masks", ledger.masks)):
        _fill(shelf, arrays[name], arrays[f"{name}_sizes"])
    if not same or header["settings"] != agent._settings.to_json():
        # Replaying would give what the new model or policy would have thought, not what the old one did.
        ledger.give_up()
    if same and header["state"] == _state_names(binding):
        leaves = [arrays[f"state_{i}"] for i in range(sum(name.startswith("state_") for name in arrays))]
        log.origin = tuple(header["origin"])
        binding.learner.resume(header["first"], leaves)
    else:
        binding.refit(check=True)
    return agent
