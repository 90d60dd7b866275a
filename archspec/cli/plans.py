"""What `archspec study plan` prints."""

from fractions import Fraction
from typing import Any

from archspec import Spec
from archspec.cli.tables import layout_text, table
from archspec.estimate.devices import GIB
from archspec.spec.diagnostics import listing
from archspec.units import in_bytes
from archspec_runtime.studies.plan import Plan, Row
from archspec_runtime.studies.table import Column, as_rows, cost_columns


def columns_text(columns: list[Column]) -> str:
    return table(as_rows(columns), "".join("<" if column.is_words else ">" for column in columns))


def plan_text(study: Plan, specs: dict[Row, Spec], tflops: float | None) -> str:
    def compute(flops: float | None) -> str:
        hours = f" ({flops / tflops / 3.6e15:,.1f} h)" if flops and tflops else ""
        return f"{flops:.3g}{hours}" if flops else "unknown"

    rows, cells = study.rows, []
    first: dict[object, Row] = {}
    for row in rows:
        twin = first.setdefault((row.training, study.trials(row)[0].seed), row)
        cells.append(
            compute(study.training_flops(specs[row])) if twin is row else f"as {twin.name}"
        )
    columns = [Column("row", [row.name for row in rows], is_words=True)]
    columns += [*cost_columns(rows, [specs[row] for row in rows]), Column("training FLOPs", cells)]
    steps = study.new_steps() or {}
    total = sum(study.training_flops(specs[trial.row], own) or 0 for trial, own in steps.items())
    apart = sum(study.training_flops(specs[trial.row]) or 0 for trial in steps)
    count = len(first) * (len(study.seeds) or 1)
    notes = [f"{count} run{'s' * (count > 1)}, with training FLOPs of {compute(total)} in all."]
    if total < apart:
        notes.append(f"Runs that differ only in length share steps. Apart: {compute(apart)}.")
    if study.halving:
        share, turns = study.share_of_grid(), enumerate(study.shares)
        each = listing([f"{study.rows_in_round(n)} to {_part(own)}" for n, own in turns])
        notes.append(f"Halving ranks the rows by {study.halving.by}, and trains {each}.")
        notes.append(f"That is {share:.0%} of the full grid: about {compute(share * total)}.")
    if size := sum(study.snapshot_bytes(specs[trial.row]) or 0 for trial in steps):
        notes.append(f"Snapshots for post-hoc EMA take up to {in_bytes(size)} of disk.")
    if tflops:
        notes.append(f"Hours are for one device at {tflops:g} TFLOP/s.")
    if any(row.spec.train.epochs for row in rows):
        epoch = f"{study.images:,} images" if study.images else "unknown: give the study `images:`"
        notes.append(f"An epoch is {epoch}.")
    notes += study.notes(specs)
    if study.dropped:
        notes.append(f"`keep` leaves out: {'; '.join(study.dropped)}.")
    title = f"{study.name}: {study.doc}".rstrip(": ")
    return "\n\n".join([title, columns_text(columns), "\n".join(notes)])


def estimates_text(study: Plan, found: dict[Row, dict[str, Any]], gpu: str, devices: int) -> str:
    def hours(seconds: float) -> str:
        return f"{seconds / 3600:,.1f}" if seconds else "unknown"

    lines = [[f"estimate for {devices} x {gpu}", "GiB on each", "ms a step", "hours", ""]]
    for row, own in found.items():
        seconds = (
            own["step_seconds"] * schedule.steps if (schedule := study.schedule(row.spec)) else 0
        )
        figures = f"{own['train_bytes'] / GIB:,.1f}", f"{1000 * own['step_seconds']:,.1f}"
        lines.append([row.name, *figures, hours(seconds), layout_text(own, devices)])
    steps = study.new_steps() or {}
    total = sum(found[trial.row]["step_seconds"] * own for trial, own in steps.items())
    note = f"Hours of training, for all runs in turn: {hours(total)}."
    if study.halving:
        note += f" With halving: about {hours(study.share_of_grid() * total)}."
    return f"{table(lines, '<>>><')}\n\n{note}"


def _part(share: Fraction) -> str:
    return "the end" if share == 1 else f"{share} of the length"
