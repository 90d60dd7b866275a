"""Successive halving: after each round, the best share of the rows goes on.

Nothing is stored but each trial's result. Who goes on follows from those, so a study that was
interrupted comes to the same rounds as one that was not. A plain study has one round.
"""

import math
import statistics
from collections.abc import Iterator

from archspec import InputError
from archspec_runtime.scoring.display import as_loss
from archspec_runtime.studies.entries import Entry
from archspec_runtime.studies.plan import Plan, Row, Trial, by_length
from archspec_runtime.studies.result_store import ResultStore


def rounds(plan: Plan, result_store: ResultStore) -> Iterator[list[Trial]]:
    """The trials of each. The next is decided when it is asked for, if it can be by then."""
    rows = plan.rows
    for share in plan.shares:
        trials = {row: plan.trials(row, share) for row in rows}
        yield [*own for own in trials.values()]
        if share == plan.shares[-1]:
            return
        entries = {row: list(map(result_store.read, own)) for row, own in trials.items()}
        if not all(entry.is_done or entry.error for own in entries.values() for entry in own):
            return
        sound = [row for row in rows if all(entry.is_done for entry in entries[row])]
        best = {*_best(plan, group, entries) for group in by_length(sound)}
        if not (rows := [row for row in rows if row in best]):
            return


def _best(plan: Plan, rows: list[Row], entries: dict[Row, list[Entry]]) -> list[Row]:
    """By the mean over seeds. Rows that tie go on together."""
    assert plan.halving
    by, losses = plan.halving.by, {}
    for row in rows:
        values = [entry.measures.get(by) for entry in entries[row]]
        if (
            None in values
            or len({e.comparison_key(by) for e in (*entries[row], *entries[rows[0]])}) > 1
        ):
            message = f"`{row.name}` has no `{by}` that can be ranked with that of `{rows[0].name}`"
            raise InputError(f"{message}\n  hint: choose another measure in `halving.by`")
        losses[row] = as_loss(by, statistics.mean(value or 0 for value in values))
    worst = sorted(losses.values())[math.ceil(len(rows) / plan.halving.factor) - 1]
    return [row for row in rows if losses[row] <= worst]
