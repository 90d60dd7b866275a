"""A study's report: its table in three formats, and one page that needs no other file."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from archspec import InputError
from archspec.files import write_text
from archspec.graph.drawing import draw
from archspec.graph.summary import rounded
from archspec_runtime.studies.formats import comma_separated, latex, markdown
from archspec_runtime.studies.results import Line, Results
from archspec_runtime.system.plots import new_figure, rendered

_MOST_PICTURED = 40  # rows with samples and a diagram


def write_report(results: Results, folder: Path) -> list[Path]:
    writers = {
        "report.html": page,
        "table.md": markdown,
        "table.csv": comma_separated,
        "table.tex": latex,
    }
    paths = [folder / name for name in writers]
    if any(map(Path.exists, paths)) and not all(map(Path.exists, paths)):
        raise InputError(
            f"{folder} holds files that are not a report's\n  hint: choose another --out"
        )
    if (
        paths[0].exists()
        and not results.protocols
        and not any(state.startswith("stale") for *_, state in results.states())
        and "quality-against-cost" in paths[0].read_text()
    ):
        message = f"nothing is finished under these settings, and {folder} holds results"
        raise InputError(f"{message}\n  hint: give the settings that `run` had, or another --out")
    for path, text in [(path, writers[path.name](results)) for path in paths]:
        write_text(path, text)
    return paths


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("archspec_runtime.studies"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
    )
    plots = [_quality(results), _curves(results)] if results.protocols else []
    return environment.get_template("report.html.jinja").render(
        plan=results.plan,
        table=results.table(),
        notes=results.notes(),
        states=results.states(),
        plots=[_embedded(rendered(figure, "png"), "png") for figure in plots],
        cards=[_card(results, line) for line in results.lines[:_MOST_PICTURED]],
    )


def _card(results: Results, line: Line) -> dict[str, str]:
    grids = [
        path for path in map(results.ledger.samples, results.plan.trials(line.row)) if path.exists()
    ]
    return {
        "name": line.row.name,
        "samples": _embedded(grids[0].read_bytes(), "png") if grids and line.entries else "",
        "diagram": _embedded(draw(line.spec.graph, None, "svg"), "svg+xml"),
    }


def _quality(results: Results) -> Any:
    """The leading score against the cost, with a panel for each protocol."""
    figure = new_figure(6.4 * len(results.protocols), 4.2)
    panels = figure.subplots(1, len(results.protocols), squeeze=False)[0]
    for axes, protocol in zip(panels, results.protocols, strict=True):
        lines = [line for line in results.lines if line.protocol == protocol]
        name = next(
            name for name in ("fid", "fd_dinov2", *results.measures) if name in lines[0].values
        )
        handles = {}
        for line in [line for line in lines if name in line.values]:
            point, colour = (line.spec.graph.cost.macs, line.mean(name)), _colour(results, line)
            handles[line.row.name[:40]] = axes.errorbar(
                *point, yerr=line.spread(name), fmt="o", capsize=3, color=colour
            )
        axes.xaxis.set_major_formatter(lambda value, _: rounded(value).replace(".000", ""))
        axes.locator_params("x", nbins=5)
        axes.set(xlabel="MACs for one image", ylabel=results.measures[name])
        axes.set_title(f"Protocol {results.mark(lines[0])}" if results.mark(lines[0]) else "")
        axes.set_xlim(0, 1.15 * max(line.spec.graph.cost.macs for line in lines))
        _legend(axes, handles)
        axes.grid(alpha=0.25)
    return figure


def _curves(results: Results) -> Any:
    """The validation loss of each seed; or the training loss, where there is too little of that."""
    figure, handles = new_figure(6.4, 4.2), {}
    axes = figure.subplots()
    logs = [(line, results.ledger.metrics(e)) for line in results.lines for e in line.entries]
    is_validated = all(sum("val_loss" in row for row in rows) > 1 for _, rows in logs)
    name = "val_loss" if is_validated else "loss"
    for line, rows in logs:
        points = {row["step"]: row[name] for row in rows if name in row}
        [handles[line.row.name[:40]]] = axes.plot(
            list(points),
            list(points.values()),
            color=_colour(results, line),
            lw=1,
            marker="." if len(points) < 20 else "",
        )
    kind = "validation" if is_validated else "training"
    axes.set(xlabel="step", ylabel=f"{kind} loss, by each row's own objective")
    axes.grid(alpha=0.25)
    _legend(axes, handles)
    return figure


def _legend(axes: Any, handles: dict[str, Any]) -> None:
    if len(handles) <= 20:
        axes.legend(handles.values(), handles, fontsize=8)


def _colour(results: Results, line: Line) -> str:
    return f"C{results.plan.rows.index(line.row) % 10}"


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
