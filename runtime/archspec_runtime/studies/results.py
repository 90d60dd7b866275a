"""A study's results: each row's measures over its seeds, at the length that it has reached."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from archspec import Spec, load
from archspec_runtime.scoring.display import NAMES, as_loss, heading, protocol_text
from archspec_runtime.studies.entries import Entry
from archspec_runtime.studies.halving import rounds
from archspec_runtime.studies.plan import WHOLE, Plan, Row, Trial
from archspec_runtime.studies.result_store import ResultStore

FAILED, UNFINISHED = "failed", "unfinished"


@dataclass(frozen=True, eq=False)
class RowResult:
    """A row's results at one length, under one protocol. Others are never averaged with them."""

    trials: list[Trial]
    spec: Spec  # as it was trained, since the data sets the classes
    protocol: dict[str, Any] | None
    entries: list[Entry]  # those that are done
    values: dict[str, list[float]]  # for each seed
    state: str  # FAILED or UNFINISHED if any of its seeds is

    @property
    def row(self) -> Row:
        return self.trials[0].row

    @property
    def is_whole(self) -> bool:
        """Not stopped by halving."""
        return self.trials[0].share == WHOLE

    @property
    def steps(self) -> int | None:
        return self.entries[0].steps if self.entries else None

    @property
    def comparison_key(self) -> Hashable:
        """Equal for lines that may be ranked together."""
        protocol = protocol_text(self.protocol) if self.protocol else ""
        return self.row.length, self.trials[0].share, protocol

    def mean(self, name: str) -> float | None:
        return statistics.mean(self.values[name]) if name in self.values else None

    def std(self, name: str) -> float | None:
        """The standard deviation over seeds."""
        return statistics.stdev(self.values[name]) if len(self.values.get(name, ())) > 1 else None


class Results:
    def __init__(self, plan: Plan, result_store: ResultStore) -> None:
        self.plan, self.result_store = plan, result_store
        self.rounds = list(rounds(plan, result_store))
        entries = [result_store.read(trial) for trials in self.rounds for trial in trials]
        self.val_set_hashes = Counter(e.yardstick for e in entries if e.val_loss is not None)
        self.history: dict[Row, list[list[RowResult]]] = defaultdict(list)  # for each of its rounds
        for trials in self.rounds:
            for row, share in dict.fromkeys((trial.row, trial.share) for trial in trials):
                self.history[row].append(self._lines(plan.trials(row, share)))
        furthest_first = sorted(self.history.values(), key=lambda own: -len(own))
        self.lines = [*own[-1] for own in furthest_first]
        found = {protocol_text(x.protocol): x.protocol for x in self.lines if x.protocol}
        self.protocols = list(found.values())
        measured = {name for line in self.lines for name in line.values}
        self.measures = {name: heading(name, self.protocols) for name in NAMES if name in measured}
        self.measures |= {"val_loss": "validation loss"} if "val_loss" in measured else {}

    def _lines(self, trials: list[Trial]) -> list[RowResult]:
        every, spec = list(map(self.result_store.read, trials)), trials[0].row.spec
        lacking = [entry for entry in every if not entry.is_done]
        state = FAILED if any(entry.error for entry in lacking) else UNFINISHED * bool(lacking)
        groups: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in (entry for entry in every if entry.is_done):
            groups[protocol_text(entry.score["protocol"]) if entry.score else None].append(entry)
        lines = []
        for entries in groups.values():
            values: dict[str, list[float]] = defaultdict(list)
            for entry in entries:
                for name, value in entry.measures.items():
                    if name != "val_loss" or entry.yardstick == self._common_val_set_hash:
                        values[name].append(value)
            trained = spec if entry.classes == spec.classes else load(spec, classes=entry.classes)
            protocol = entry.score["protocol"] if entry.score else None
            lines.append(RowResult(trials, trained, protocol, entries, dict(values), state))
        if not lines:
            return [RowResult(trials, self.result_store.as_trained(trials[0]), None, [], {}, state)]
        return lines

    @property
    def _has_released_losses(self) -> bool:
        """Release 0.1.0 took each run's own."""
        return any(entry.is_released for line in self.lines for entry in line.entries)

    @property
    def _common_val_set_hash(self) -> str:
        return self.val_set_hashes.most_common(1)[0][0]

    def winners(self, name: str) -> set[RowResult]:
        """The best of each set that may be ranked, if its error bar overlaps no other's."""
        groups, found = defaultdict(list), set()
        for line in self.lines:
            if line.is_whole and name in line.values and line.state != FAILED:
                groups[line.comparison_key].append((as_loss(name, line.mean(name) or 0), line))
        for group in groups.values():
            (least, best), *others = sorted(group, key=lambda item: item[0])
            usual = max(line.std(name) or 0 for _, line in group)  # for one with a single seed
            bars = {x: usual if (own := x.std(name)) is None else own for _, x in group}
            if others and all(loss - least > bars[best] + bars[x] for loss, x in others):
                found.add(best)
        return found

    def mark(self, line: RowResult) -> str:
        """Which protocol a line has, as a number, if there are several."""
        is_marked = line.protocol and len(self.protocols) > 1
        return str(self.protocols.index(line.protocol or {}) + 1) if is_marked else ""

    def caption(self) -> list[str]:
        """What a reader needs in order to read the table."""
        notes, counts = [], {len(line.entries) for line in self.lines} - {0}
        if counts == {1}:
            is_marked = any(map(self.winners, self.measures))
            notes.append("Each value is from one seed." + " The best is in bold." * is_marked)
        elif counts:
            seeds = "n" if len(counts) > 1 else max(counts)
            notes.append(f"Values are the mean ± the standard deviation over {seeds} seeds.")
            notes.append("The best is in bold where its range, before rounding, overlaps no other.")
        if halving := self.plan.halving:
            by = NAMES.get(halving.by, "validation loss")
            notes.append(
                f"After each round, the best 1/{halving.factor} of the rows by {by} went on. "
                "A row that stopped early is measured there, on its EMA."
            )
        if len({(line.row.length, line.trials[0].share) for line in self.lines}) > 1:
            notes.append("Rows of different lengths are not compared.")
        if len(self.protocols) > 1:
            notes.append("Scores under different protocols cannot be compared.")
        if not all(entry.is_held_out for line in self.lines for entry in line.entries):
            notes.append("The validation loss is on training images, since none are held out.")
        if len(self.val_set_hashes) > 1:
            notes.append("Validation losses from a different validation set are left out.")
        if any(row.published for row in self.plan.rows):
            notes.append("The paper's values are from its own data, sizes and protocol.")
        return notes

    def details(self) -> list[str]:
        """What it takes to make the table again."""
        notes, several = [], len(self.protocols) > 1
        for count, protocol in enumerate(self.protocols, 1):
            notes.append(f"Protocol{f' {count}' if several else ''}: {protocol_text(protocol)}.")
        if "val_loss" in self.measures and not self._has_released_losses:
            notes.append(
                "The validation loss is measured in one way for all rows, on a finished run's "
                "weights without EMA. It is not the one in each run's metrics.jsonl."
            )
        if changes := [str(change.place) for change in self.plan.changes]:
            notes.append(f"Every row has {' '.join(changes)}.")
        return notes + self.row_notes()

    def row_notes(self) -> list[str]:
        return self.plan.notes({line.row: line.spec for line in self.lines})

    def states(self) -> list[list[str]]:
        rows = [["row", "seed", "run", "state"]]
        for row in self.plan.rows:
            line = self.history[row][-1][0]
            is_out = len(self.history[row]) < len(self.rounds) and line.state != FAILED
            for trial in line.trials:
                entry, state = self.result_store.read(trial), self.result_store.state(trial)
                if entry.is_done and not line.is_whole:
                    state = f"{'stopped' if is_out else 'paused'} at step {entry.steps:,}"
                rows.append([row.name, str(trial.seed), entry.run, state])
        return rows
