"""A study's table: each row's cost and scores over its seeds, beside the published figures."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from archspec import Spec, load
from archspec.graph.summary import figures, rounded
from archspec_runtime.scoring.display import NAMES, heading, number, protocol_text
from archspec_runtime.studies.entries import Entry
from archspec_runtime.studies.ledger import Ledger
from archspec_runtime.studies.plan import Plan, Row

COSTS = {
    "params": "parameters",
    "macs": "MACs",
    "attention_macs": "MACs in attention",
    "macs_without_attention": "MACs without attention",
    "flops": "2 x MACs",
    "flops_without_attention": "2 x MACs without attention",
}


@dataclass(frozen=True)
class Line:
    """A row's results under one protocol. Scores from different ones are never averaged."""

    row: Row
    spec: Spec  # as it was trained, since the data sets the classes
    protocol: dict[str, Any] | None
    entries: list[Entry]
    values: dict[str, list[float]]  # for each seed

    def mean(self, name: str) -> float | None:
        return statistics.mean(self.values[name]) if name in self.values else None

    def spread(self, name: str) -> float | None:
        """The standard deviation over seeds."""
        return statistics.stdev(self.values[name]) if len(self.values.get(name, ())) > 1 else None


def cost_columns(rows: list[Row]) -> list[str]:
    """Parameters and MACs, and whichever other convention the published figures use."""
    return [c for c in COSTS if c in ("params", "macs") or any(c in row.published for row in rows)]


def cost_table(rows: list[Row], specs: list[Spec]) -> list[list[str]]:
    """With a heading. A published figure stands beside ours."""
    columns = [["row", *(row.name for row in rows)]]
    for name in cost_columns(rows):
        columns.append([COSTS[name], *(rounded(figures(s.graph.cost)[name]) for s in specs)])
        columns += _published(rows, name, "in the paper")
    return [list(cells) for cells in zip(*columns, strict=True)]


def _published(rows: list[Row], name: str, title: str) -> list[list[str]]:
    cells = [row.published.get(name, "") for row in rows]
    return [[title, *cells]] if any(cells) else []


class Results:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self.plan, self.ledger = plan, ledger
        entries = [ledger.read(trial) for row in plan.rows for trial in plan.trials(row)]
        self.yardsticks = Counter(
            entry.yardstick for entry in entries if entry.val_loss is not None
        )
        self.lines = [line for row in plan.rows for line in self._lines(row)]
        found = {
            protocol_text(line.protocol): line.protocol for line in self.lines if line.protocol
        }
        self.protocols = list(found.values())
        measured = {name for line in self.lines for name in line.values}
        self.measures = {name: heading(name, self.protocols) for name in NAMES if name in measured}
        self.measures |= {"val_loss": "validation loss"} if "val_loss" in measured else {}

    def _lines(self, row: Row) -> list[Line]:
        groups: dict[str, list[Entry]] = defaultdict(list)
        for entry in map(self.ledger.read, self.plan.trials(row)):
            if entry.score:
                groups[protocol_text(entry.score["protocol"])].append(entry)
        lines = []
        for entries in groups.values():
            values: dict[str, list[float]] = defaultdict(list)
            for entry in entries:
                for name in NAMES.keys() & (entry.score or {}):
                    values[name].append((entry.score or {})[name])
                if (
                    entry.val_loss is not None
                    and entry.yardstick == self.yardsticks.most_common(1)[0][0]
                ):
                    values["val_loss"].append(entry.val_loss)
            trained = (
                load(row.spec, classes=entry.classes)
                if entry.classes != row.spec.classes
                else row.spec
            )
            protocol = (entry.score or {})["protocol"]
            lines.append(Line(row, trained, protocol, entries, dict(values)))
        return lines or [Line(row, row.spec, None, [], {})]

    def mark(self, line: Line) -> str:
        """Which protocol a line has, as a number, if there are several."""
        is_marked = line.protocol and len(self.protocols) > 1
        return str(self.protocols.index(line.protocol or {}) + 1) if is_marked else ""

    def table(self) -> list[list[str]]:
        rows = [line.row for line in self.lines]
        columns = [["n", *(str(len(line.entries)) for line in self.lines)]]
        for name in [*NAMES, "val_loss"]:
            if name in self.measures:
                columns.append([self.measures[name], *(_with_spread(x, name) for x in self.lines)])
            columns += _published(rows, name, f"paper's {NAMES.get(name)}")
        if len(self.protocols) > 1:
            columns.append(["protocol", *map(self.mark, self.lines)])
        costs = cost_table(rows, [line.spec for line in self.lines])
        return [[*a, *b] for a, b in zip(costs, zip(*columns, strict=True), strict=True)]

    def notes(self) -> list[str]:
        notes, several = [], len(self.protocols) > 1
        if self.protocols:
            notes.append("Scores are the mean ± the standard deviation over n seeds.")
        for count, protocol in enumerate(self.protocols, 1):
            notes.append(f"Protocol{f' {count}' if several else ''}: {protocol_text(protocol)}.")
        if several:
            notes.append("Scores under different protocols cannot be compared.")
        if len(self.yardsticks) > 1:
            notes.append("Validation losses that were measured unlike the most are left out.")
        if any(row.published for row in self.plan.rows):
            notes.append("The paper's figures are from its own data, sizes and protocol.")
        if changes := [str(change.place) for change in self.plan.changes]:
            notes.append(f"Every row has {' '.join(changes)}.")
        return notes + self.plan.notes()

    def states(self) -> list[list[str]]:
        trials = [trial for row in self.plan.rows for trial in self.plan.trials(row)]
        rows = [
            [t.row.name, str(t.seed), self.ledger.read(t).run, self.ledger.state(t)] for t in trials
        ]
        return [["row", "seed", "run", "state"], *rows]


def _with_spread(line: Line, name: str) -> str:
    if (mean := line.mean(name)) is None:
        return ""
    digits, spread = len(number(mean).partition(".")[2]), line.spread(name)
    return number(mean) + ("" if spread is None else f" ± {spread:.{digits}f}")
