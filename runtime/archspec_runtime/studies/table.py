"""A study's table, as columns of text that each format then sets in its own way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from archspec import Spec
from archspec.graph.summary import cost_counts
from archspec.units import rounded
from archspec_runtime.scoring.display import HIGHER_IS_BETTER, NAMES, as_loss
from archspec_runtime.studies.plan import Row
from archspec_runtime.studies.results import Results, RowResult

COSTS = {
    "params": "parameters",
    "macs": "MACs",
    "attention_macs": "MACs in attention",
    "macs_without_attention": "MACs without attention",
    "flops": "2 x MACs",
    "flops_without_attention": "2 x MACs without attention",
}


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    is_words: bool = False
    bold: Sequence[int] = ()


def as_rows(
    columns: list[Column], text: Callable[[str], str] = str, bold: str = "**%s**"
) -> list[list[str]]:
    """With the headings first, and each cell as `text` writes it."""
    rows = [[text(column.heading) for column in columns]]
    for index in range(len(columns[0].cells)):
        rows.append([(bold if index in c.bold else "%s") % text(c.cells[index]) for c in columns])
    return rows


def cost_names(rows: list[Row]) -> list[str]:
    """Parameters and MACs, and whichever other convention the published figures use."""
    return [c for c in COSTS if c in ("params", "macs") or any(c in row.published for row in rows)]


def cost_columns(rows: list[Row], specs: list[Spec], digits: int | None = None) -> list[Column]:
    """A published figure stands beside ours."""
    columns = []
    for name in cost_names(rows):
        cells = [_cost(cost_counts(spec.graph.cost)[name], digits) for spec in specs]
        columns += [Column(COSTS[name], cells), *_published(rows, name, "in the paper")]
    return columns


def result_columns(results: Results) -> list[Column]:
    """A column that would say the same in every row is left to the caption."""
    lines, rows = results.lines, [line.row for line in results.lines]
    columns = _filled("row", [row.title for row in rows], is_words=True)
    columns += [Column(axis, [row.axes[axis] for row in rows], True) for axis in rows[0].axes]
    columns += cost_columns(rows, [line.spec for line in lines], digits=4)
    is_an_axis = rows[0].axes.keys() & {"train.steps", "train.epochs"}
    if results.plan.halving or (len({row.length for row in rows}) > 1 and not is_an_axis):
        columns += _filled("steps", [f"{line.steps:,}" if line.steps else "" for line in lines])
    if len({len(line.entries) for line in lines} - {0}) > 1:
        columns.append(Column("n", [str(len(line.entries)) for line in lines]))
    for field in ("cfg", "autoguidance"):
        columns += _filled(f"best {field}", [best_scales(line, field) for line in lines])
    for name in [*NAMES, "val_loss"]:
        if name in results.measures:
            columns.append(_measure(results, name))
        columns += _published(rows, name, f"paper's {NAMES.get(name)}")
    columns += _filled("protocol", list(map(results.mark, lines)))
    return columns + _filled("state", [line.state for line in lines], is_words=True)


def section_starts(results: Results) -> list[int]:
    """The lines at which the rows of an earlier round of halving begin."""
    shares = [line.trials[0].share for line in results.lines]
    return [index for index in range(1, len(shares)) if shares[index] != shares[index - 1]]


def _filled(heading: str, cells: list[str], is_words: bool = False) -> list[Column]:
    return [Column(heading, cells, is_words)] if any(cells) else []


def _published(rows: list[Row], name: str, heading: str) -> list[Column]:
    return _filled(heading, [row.published.get(name, "") for row in rows])


def _cost(count: int, digits: int | None) -> str:
    if digits is None:
        return rounded(count)
    value, unit = rounded(count).split()
    return f"{float(value):.{max(0, digits - len(value.partition('.')[0]))}f} {unit}"


def best_scales(line: RowResult, field: str) -> str:
    """What a search found, for each seed."""
    searches = ((entry.score or {}).get("search", {}) for entry in line.entries)
    return ", ".join(f"{own['best']:g}" for own in searches if own.get("field") == field)


def _measure(results: Results, name: str) -> Column:
    lines, decimals = results.lines, _decimals(results.lines, name)

    def cell(line: RowResult) -> str:
        values = (x for x in (line.mean(name), line.std(name)) if x is not None)
        return " ± ".join(f"{x:.{decimals}f}" for x in values)

    cells, arrow = list(map(cell, lines)), "↑" if name in HIGHER_IS_BETTER else "↓"
    means = [
        (line.comparison_key, text.split(" ")[0]) for line, text in zip(lines, cells, strict=True)
    ]
    winners = sorted(map(lines.index, results.winners(name)))
    visible = [index for index in winners if means.count(means[index]) == 1]
    return Column(f"{results.measures[name]} {arrow}", cells, bold=visible)


def _decimals(lines: list[RowResult], name: str) -> int:
    """Four digits of the two best figures, but not past the second digit of their spread."""
    measured = (line for line in lines if name in line.values)
    best = sorted(measured, key=lambda x: (not x.is_whole, as_loss(name, x.mean(name) or 0)))[:2]
    mean = min(abs(line.mean(name) or 0) for line in best)
    decimals = min(3 - math.floor(math.log10(mean)), 2 if mean >= 1 else 6) if mean else 2
    if spreads := list(filter(None, (line.std(name) for line in best))):
        decimals = min(decimals, 1 - math.floor(math.log10(min(spreads))))
    return max(decimals, 0)
