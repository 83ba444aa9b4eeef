"""An agent's past in SQLite, shared by the processes of one machine. The format is described in docs/formats.md.

A call works on the agent's memory, within a transaction: first it pulls what other processes wrote, and last it
pushes what is new. If the push fails, memory is rebuilt from the journal.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandit.errors import InputError
from bayesbandit.live import identity, ledger, log
from bayesbandit.live.binding import Binding
from bayesbandit.live.hindsight import judged
from bayesbandit.live.log import Change
from bayesbandit.live.settings import Settings
from bayesbandit.live.tables import Shelf, Table

if TYPE_CHECKING:
    from bayesbandit.live.core import Core

_FORMAT, _APPLICATION = 1, 0x62624A6C
_PATIENCE = 600.0  # Seconds to wait for another process, which may be compiling or refitting
_SCHEMA = (
    "CREATE TABLE about (name TEXT PRIMARY KEY, json TEXT)",
    "CREATE TABLE changes (id INTEGER PRIMARY KEY, kind TEXT, rows INTEGER, json TEXT)",
    f"CREATE TABLE decisions (id INTEGER PRIMARY KEY, {', '.join(f'{c} NUMERIC' for c in ledger.COLUMNS)}, data BLOB)",
    f"CREATE TABLE rewards (id INTEGER PRIMARY KEY, {', '.join(f'{c} NUMERIC' for c in log.COLUMNS)}, data BLOB, "
    "reward NUMERIC)",
    "CREATE TABLE features (id INTEGER PRIMARY KEY, data BLOB)",
    "CREATE TABLE masks (id INTEGER PRIMARY KEY, data BLOB)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_FORMAT}",
)
_SHARED = ("arms", "levels", "features", "half_life", "window")  # The settings that all processes must agree on


class Journal:
    def __init__(self, path: str | os.PathLike[str], agent: "Core", refit: bool) -> None:
        self.path, self._agent, self._refit, self._busy = os.fspath(path), agent, refit, False
        self._initial, given = agent._settings, agent._settings.to_json()
        try:
            # SQLite takes "" and ":memory:" for databases that vanish with the process.
            self._database = sqlite3.connect(
                os.path.abspath(self.path), timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise InputError(f"The journal {self.path!r} cannot be opened: {error}.") from error
        try:
            self._open(given)
            self._forget()
            with self.turn(writes=True):
                self._require_agreement(given, agent._settings.to_json())
                agent._bind_if_able()
        except BaseException as error:
            self.close()
            if type(error) is sqlite3.DatabaseError:
                raise InputError(f"{self.path} is damaged, or is not a journal: {error}.") from error
            raise
        self._refit = False

    def close(self) -> None:
        self._database.close()

    def _open(self, given: dict[str, Any]) -> None:
        with self._transaction(writes=True):
            if not self._one("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA:
                    self._database.execute(statement)
                self._write("settings", {name: given[name] for name in _SHARED})
            if self._one("PRAGMA application_id") != _APPLICATION:
                raise InputError(f"{self.path} is a database, but not a bayesbandit journal.")
            if (found := self._one("PRAGMA user_version")) > _FORMAT:
                raise InputError(
                    f"{self.path} has format {found}, and this bayesbandit reads up to {_FORMAT}. Upgrade it."
                )
            stored = Settings.from_json(
                given | self._read("settings") | {"floor": 0}, self._initial.policy, self._initial.engine
            )
        self._initial = replace(stored, floor=self._initial.floor)
        # Switching needs the file to itself, and fails at once where processes that start together collide.
        for _ in range(1000):
            with contextlib.suppress(sqlite3.OperationalError):
                self._one("PRAGMA journal_mode = WAL")
                break
        self._database.execute("PRAGMA synchronous = FULL")

    def _require_agreement(self, given: dict[str, Any], found: dict[str, Any]) -> None:
        """The journal may have been extended since the arguments were written."""

        def agrees(ours: Any, theirs: Any) -> bool:
            if isinstance(ours, dict):
                return set(ours) == set(theirs) and all(agrees(ours[column], theirs[column]) for column in ours)
            return bool(
                ours == (theirs[: len(ours)] if isinstance(ours, list) and isinstance(theirs, list) else theirs)
            )

        for name in _SHARED:
            if not agrees(given[name], found[name]):
                raise InputError(
                    f"The journal {self.path} has {name}={str(found[name])[:200]}, but "
                    f"{str(given[name])[:200]} was given. Open it as it was made, and add arms or levels with extend."
                )

    def _one(self, query: str, *parameters: Any) -> Any:
        row = self._database.execute(query, parameters).fetchone()
        return row and row[0]

    def _read(self, name: str) -> Any:
        return json.loads(self._one("SELECT json FROM about WHERE name = ?", name) or "null")

    def _write(self, name: str, value: Any) -> None:
        self._database.execute("REPLACE INTO about VALUES (?, ?)", (name, json.dumps(value)))

    @contextlib.contextmanager
    def _transaction(self, writes: bool) -> Iterator[None]:
        try:
            self._database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield
            self._database.execute("COMMIT")
        except BaseException:
            self._database.rollback()
            raise

    def _forget(self) -> None:
        agent = self._agent
        agent._settings, agent._changes, agent._binding = self._initial, [], None
        self._version, self._model = None, None
        self._synced = self._extent()

    def _extent(self) -> tuple[Any, ...]:
        """All that memory holds: the binding, and the numbers of changes, decisions, rows, features and masks."""
        binding, changes = self._agent._binding, len(self._agent._changes)
        if binding is None:
            return None, changes, 0, 0, 0, 0
        made = binding.ledger
        return binding, changes, made.count, binding.log.count, len(made.features.items), len(made.masks.items)

    @contextlib.contextmanager
    def turn(self, writes: bool) -> Iterator[None]:
        if self._busy:
            yield
            return
        self._busy, settled = True, None
        try:
            with self._transaction(writes):
                self._pull()
                settled = self._synced = self._extent()
                yield
                if writes:
                    self._push()
            self._synced = self._extent()
        except BaseException:
            if settled != self._extent():
                self._forget()
            raise
        finally:
            self._busy = False

    def _pull(self) -> None:
        if (version := self._one("PRAGMA data_version")) == self._version:
            return
        agent, (binding, changes, decisions, rows, features, masks) = self._agent, self._synced
        found = self._database.execute("SELECT kind, rows, json FROM changes WHERE id >= ? ORDER BY id", (changes,))
        fresh = [Change(kind, count, json.loads(details)) for kind, count, details in found]
        for change in fresh:
            agent._settings = agent._settings.after(change)
        agent._changes += fresh
        self._version, model = version, self._read("model")
        if model is None:
            return
        if model != self._model or any(change.kind == "extend" for change in fresh):
            binding = agent._binding = agent._bound_to(identity.example_in(model), binding)
            if not identity.is_same_model(model, binding, self._refit, "To refit it to the journal, pass refit=True."):
                self._write("model", model := identity.describe(binding))
            self._model = model
        if fresh:
            binding.retire(agent._settings)
        self._pull_table("decisions", binding.ledger, decisions)
        self._pull_table("rewards", binding.log, rows)
        self._pull_shelf("features", binding.ledger.features, features, float)
        self._pull_shelf("masks", binding.ledger.masks, masks, bool)
        binding.ledger.mark_observed(binding.log["decision"][rows:])
        self._catch_up(binding, rebound=binding is not self._synced[0])

    def _catch_up(self, binding: Binding, rebound: bool) -> None:
        learner, place = binding.learner, (binding.log.count, len(binding.log.changes))
        if rebound and place[0]:
            binding.refit(check=self._refit)
        elif place[1] > learner.changes:
            learner.follow(*place)
        else:
            learner.catch_up()

    def _pull_table(self, name: str, table: Table, start: int) -> None:
        found = self._database.execute(
            f"SELECT {', '.join(table.names)}, data FROM {name} WHERE id >= ? ORDER BY id", (start,)
        )
        while rows := found.fetchmany(65536):
            *named, blobs = zip(*rows, strict=True)
            packed = np.frombuffer(b"".join(blobs), "<f8").reshape(len(rows), table.data.shape[1] - len(named))
            table.extend(np.hstack([np.array(named, float).T, packed]))

    def _pull_shelf(self, name: str, shelf: Shelf, start: int, kind: type) -> None:
        found = self._database.execute(f"SELECT data FROM {name} WHERE id >= ? ORDER BY id", (start,))
        shelf.adopt([np.frombuffer(data, kind) for (data,) in found])

    def _push(self) -> None:
        agent, (before, changes, decisions, rows, features, masks) = self._agent, self._synced
        for number, change in enumerate(agent._changes[changes:], changes):
            self._insert("changes", [(number, change.kind, change.rows, json.dumps(change.details))])
        if (binding := agent._binding) is None:
            return
        if binding is not before:
            self._model = json.loads(json.dumps(identity.describe(binding)))
            self._write("model", self._model)
        made = binding.ledger
        if made.count > decisions:
            judged(binding, "probability", np.arange(decisions, made.count))
            self._insert("decisions", _records(made, decisions))
        if binding.log.count > rows:
            rewards = binding.log.data[rows:, -1].tolist()
            self._insert("rewards", [(*row, y) for row, y in zip(_records(binding.log, rows), rewards, strict=True)])
        for name, shelf, start in (("features", made.features, features), ("masks", made.masks, masks)):
            self._insert(name, [(number, item.tobytes()) for number, item in enumerate(shelf.items[start:], start)])

    def _insert(self, name: str, records: list[tuple[Any, ...]]) -> None:
        if records:
            self._database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(records[0]))})", records)


def _records(table: Table, start: int) -> list[tuple[Any, ...]]:
    named, packed = table.data[start:, : len(table.names)], table.data[start:, len(table.names) :]
    blobs = map(np.ndarray.tobytes, packed.astype("<f8"))
    return list(zip(range(start, table.count), *named.T.tolist(), blobs, strict=True))
