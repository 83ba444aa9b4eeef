"""The live agent: labels, checks and keys around the pure step."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesbandit.contracts import Engine, Policy
from bayesbandit.errors import InputError, require_count
from bayesbandit.inference.selection import default_engine
from bayesbandit.live.decisions import Decision, Decisions
from bayesbandit.live.inputs import (
    Levels,
    Reader,
    as_columns,
    as_numbers,
    example_of,
    feature_table,
    program_for,
    read_levels,
)
from bayesbandit.live.kernels import Question
from bayesbandit.live.labels import Labels
from bayesbandit.live.learner import Learner
from bayesbandit.live.refreshing import new_learner
from bayesbandit.numerics.compilation import in_float64
from bayesbandit.numerics.keys import seed_number
from bayesbandit.policies.thompson import ThompsonSampling
from bayesbandit.program.graph import Source
from bayesbandit.program.reading import model_name
from bayesbandit.program.structure import Unproved, prove
from bayesbandit.program.tracing import Model, read_signature
from bayesbandit.step import Step

if TYPE_CHECKING:
    import pandas as pd

MOST_DECISIONS = 100_000_000  # In one call


class Binding:
    """All that can exist only once the shapes of the context and features are known."""

    @in_float64
    def __init__(self, agent: "LiveAgent", example: Mapping[Source, np.ndarray], levels: Levels) -> None:
        program = program_for(agent.model, len(agent._arms), example, levels)
        engine, self.reason = default_engine(program) if agent._engine is None else (agent._engine, "as requested")
        self.learner = new_learner(Step(program, engine, agent.policy), agent._seed)
        self.reader = Reader(program.layout, agent._arms, levels)
        self._arms, self._labels = (program.n_arms,), agent._arms
        self._absent = set(agent._awaited) - {source.kind for source in example}
        self._feature_fields = program.layout.by_kind["features"]
        self._reads_context = bool(program.layout.by_kind["context"])
        self.table = None
        if agent._features is not None or not self._feature_fields:
            self.table = self.reader.part("features", agent._features, self._arms)
        self._plain = None
        if not self._reads_context and not self._feature_fields:
            self._plain = self.question(None, None, None)

    def refuse_new_inputs(self, context: Any, features: Any) -> None:
        """A model that was read without an optional input would ignore it from then on."""
        for kind, value in (("context", context), ("features", features)):
            if value is not None and kind in self._absent:
                raise InputError(f"This agent's first call had no {kind}, which fixed its model. Make a new agent.")

    def question(self, context: Any, features: Any, available: Any, rows: int | None = None) -> Question:
        if self._absent:
            self.refuse_new_inputs(context, features)
        if self._plain is not None and available is None:
            return self._plain
        lead = () if rows is None else (rows,)
        if features is None and self.table is not None:
            features = self.table
        else:
            self._labels.require_order("features", getattr(features, "index", None))
            per_row = lead and any(np.ndim(features) > len(field.shape) + 1 for field in self._feature_fields)
            features = self.reader.part("features", features, (lead if per_row else ()) + self._arms)
        context = self.reader.part("context", context, lead if self._reads_context else ())
        return Question(context, features, self.reader.available(available, rows))


class LiveAgent:
    """See `bayesbandit.Agent`."""

    def __init__(
        self,
        model: Model,
        arms: Any,
        policy: Policy = ThompsonSampling(),
        inference: Engine | None = None,
        seed: int | None = 0,
        features: Any = None,
        levels: Mapping[str, Any] | None = None,
    ) -> None:
        _require_instance("policy", policy, Policy, "bb.ThompsonSampling()")
        if inference is not None:
            _require_instance("inference", inference, Engine, "bb.Conjugate()")
        self.model, self.policy, self._engine = model, policy, inference
        self._arms, self._levels, self._seed = Labels("arm", arms), read_levels(levels), seed_number(seed)
        self._features = None if features is None else feature_table(features, self._arms)
        self._signature = read_signature(model, self._levels)
        self._awaited = [
            kind for kind in ("context", "features")[: 2 if features is None else 1] if self._signature.names(kind)
        ]
        self._binding = None if self._awaited else self._bind(None, None, False)
        self._observed = bytearray()  # One flag for each decision made, by id

    def _bind(self, context: Any, features: Any, many: bool) -> Binding:
        """A call commits the binding only once it has succeeded, so a bad first input fixes no shape."""
        context = context if self._signature.names("context") else None
        features = self._features if features is None else features
        return Binding(self, example_of(context, features, self._levels, many), self._levels)

    def _for_looking(self) -> Binding | None:
        """The binding, or a passing one where the model can do without the inputs not yet seen."""
        if self._binding is None and not self._signature.required.intersection(self._awaited):
            return self._bind(None, None, False)
        return self._binding

    @property
    def arms(self) -> list[Any]:
        """The labels, in the order of every result by arm."""
        return list(self._arms.values)

    @property
    def inference(self) -> Engine | None:
        """The engine in use. Left to choose, it is None until a model that needs a context has seen one."""
        binding = self._for_looking()
        return self._engine if binding is None else binding.learner.step.engine

    def explain(self) -> str:
        """What was proved about the model, or what blocked the proof, and the engine that follows."""
        binding = self._for_looking()
        title = f"Model: {model_name(self.model)}, with {len(self._arms):,} arms, played by {self.policy!r}."
        if binding is None:
            return f"{title}\nIt will be read at the first call that shows the shape of its {self._awaited[0]}."
        step = binding.learner.step
        structure = prove(step.program)
        verdict = "No structure was proved" if isinstance(structure, Unproved) else "Proved"
        return (
            f"{title}\n{verdict}: {structure.sentence}.\n"
            f"Engine: {step.engine!r}, {binding.reason}: {step.posterior.description}."
        )

    def choose(self, context: Any = None, features: Any = None, available: Any = None) -> Decision:
        """Choose an arm for one context. `features` is `(arms, d)`; `available` is labels or a mask."""
        binding = self._binding or self._bind(context, features, False)
        question, learner, id = binding.question(context, features, available), binding.learner, len(self._observed)
        position = learner.choose(id, question)
        self._binding = binding
        self._observed.append(False)
        return Decision(self._arms.values[position], id, position, question, learner, learner.moment())

    def choose_many(
        self, contexts: Any = None, n: int | None = None, features: Any = None, available: Any = None
    ) -> Decisions:
        """Choose independently for each row of `contexts`, or `n` times where the model reads no context.

        `features` may also be `(n, arms, d)`, and `available` a mask `(n, arms)`.
        """
        if isinstance(features, list | tuple):
            features = as_numbers(features, "features")
        rows = require_count("n", _count_rows(contexts, features, available) if n is None else n, 1, MOST_DECISIONS)
        binding = self._binding or self._bind(contexts, features[0] if np.ndim(features) > 2 else features, True)
        question, learner = binding.question(contexts, features, available, rows), binding.learner
        ids = len(self._observed) + np.arange(rows)
        positions, moment = learner.choose_many(ids, question)
        self._binding = binding
        self._observed.extend(bytes(rows))
        return Decisions(self._arms.array[positions], ids, positions, question, learner, moment)

    def observe(self, decision: Decision | Decisions, reward: Any) -> None:
        """Learn from the reward of a decision, or from one reward for each decision of a batch."""
        if not isinstance(decision, (Decision, Decisions)):
            raise InputError(f"observe takes what choose returned, not {decision!r}. For a logged arm, use update.")
        if self._binding is None or decision._learner is not self._binding.learner:
            raise InputError("This decision was made by another agent. To learn from it here, use update.")
        reader = self._binding.reader
        if isinstance(decision, Decision):
            if self._observed[decision.id]:
                raise InputError(f"Decision {decision.id} was already observed.")
            decision._learner.add_answer(decision._question, decision._position, reader.reward(reward))
            self._observed[decision.id] = True
            return
        ids, positions, (context, features, _) = decision.id, decision._position, decision._question
        if not len(ids) and not np.size(reward):
            return
        unique, counts = np.unique(ids, return_counts=True)
        if len(repeated := unique[counts + np.frombuffer(self._observed, np.uint8)[unique] > 1]):
            raise InputError(f"Decision {repeated[0]} was already observed.")
        played = features[positions] if features.ndim == 2 else features[np.arange(len(ids)), positions]
        decision._learner.add(
            reader.rows(positions, np.broadcast_to(context, (len(ids), context.shape[-1])), played, reward)
        )
        np.frombuffer(self._observed, np.uint8)[ids] = True

    def update(self, arm: Any, reward: Any, context: Any = None, features: Any = None) -> None:
        """Learn from logged data: one row, or many. `features` are those of the arm played, one per row."""
        positions = self._arms.encode(arm)
        columns = as_columns(reward)
        shape = as_numbers(reward if columns is None else next(iter(columns.values()), None), "reward").shape
        if not positions.ndim:
            positions = np.broadcast_to(positions, shape[:1])
        if positions.ndim > 1:
            raise InputError(f"arm must be one label or a list of labels, but it has the shape {positions.shape}.")
        if positions.shape == shape == (0,):
            return
        many = bool(positions.ndim)
        binding = self._binding or self._bind(context, features if many or features is None else [features], many)
        binding.refuse_new_inputs(context, features)
        reader = binding.reader
        if features is None and binding.table is not None:
            played = binding.table[positions]
        else:
            played = reader.part("features", features, positions.shape)
        rows = reader.rows(positions, reader.part("context", context, positions.shape), played, reward)
        binding.learner.add(np.atleast_2d(rows))
        self._binding = binding

    def _look(self, kernel: str, context: Any, features: Any, available: Any) -> tuple[Learner, Any]:
        binding = self._binding or self._bind(context, features, False)
        question, learner = binding.question(context, features, available), binding.learner
        return learner, learner.look(kernel, question)

    def probabilities(self, context: Any = None, features: Any = None, available: Any = None) -> np.ndarray:
        """The policy's chance of playing each arm, `(arms,)`: exact where it can be, else from 16,384 draws."""
        result: np.ndarray = self._look("probabilities", context, features, available)[1]
        return result

    def summary(self, context: Any = None, features: Any = None) -> "pd.DataFrame":
        """By arm: its `count` of rows, its posterior mean `value` with a 95% interval (`lower`, `upper`), its
        probability of being best (`p_best`) and the `expected_loss` of playing it in place of the best."""
        import pandas as pd

        learner, columns = self._look("summary", context, features, None)
        counts = np.bincount(learner.rows[:, 0].astype(int), minlength=len(self._arms))
        table = pd.DataFrame({"count": counts, **columns}, pd.Index(self._arms.values, name="arm", tupleize_cols=False))
        return table[["count", "value", "lower", "upper", "p_best", "expected_loss"]]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy learns on its own, and shares what never changes: labels, the model and compiled code."""
        constant = [self.model, self._arms, self._levels]
        if self._binding is not None:
            learner = self._binding.learner
            constant += [self._binding.reader, learner.step, learner.kernels, learner.layout]
        memo.update({id(part): part for part in constant})
        twin = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        return twin

    def __repr__(self) -> str:
        rows = 0 if self._binding is None else self._binding.learner.count
        return f"Agent({model_name(self.model)}, arms={len(self._arms)}, policy={self.policy!r}, rows={rows:,})"


def _require_instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be an instance such as {example}, but it is {value!r}.")
    try:
        hash(value)
    except TypeError as error:
        raise InputError(f"{name} must be a frozen dataclass of numbers, strings and tuples: {error}.") from None


def _count_rows(contexts: Any, features: Any, available: Any) -> int:
    columns = as_columns(contexts)
    first: Any = contexts if columns is None else next(iter(columns.values()), None)
    if hasattr(first, "__len__") and getattr(first, "ndim", None) != 0:
        return len(first)
    if np.ndim(features) > 2:
        return len(features)
    if np.ndim(available) == 2:
        return len(available)
    raise InputError("choose_many needs contexts with a first axis of rows, or the number of decisions as n=.")
