"""A study's report: its table in three formats, its figures, and a page that stands alone."""

import base64
from pathlib import Path

import jinja2

from archspec import InputError
from archspec.files import write_text
from archspec.graph.drawing import draw
from archspec_runtime.studies.charts import against_compute, against_cost, loss_curves
from archspec_runtime.studies.formats import comma_separated, latex, markdown
from archspec_runtime.studies.results import Results, RowResult
from archspec_runtime.studies.table import result_columns, section_starts
from archspec_runtime.system.plots import rendered, save_figure

_MOST_PICTURED = 40  # rows with samples and a diagram
_CHARTS = {"quality_against_cost": against_cost, "quality_against_compute": against_compute}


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
    for name, chart in _CHARTS.items():
        if _has_charts(results):
            paths.append(folder / f"{name}.pdf")
            save_figure(chart(results), paths[-1])
        else:  # or they would stand beside a table that they do not show
            (folder / f"{name}.pdf").unlink(missing_ok=True)
    return paths


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("archspec_runtime.studies"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
    )
    charts = [*_CHARTS.values(), loss_curves] if _has_charts(results) else []
    return environment.get_template("report.html.jinja").render(
        plan=results.plan,
        columns=result_columns(results),
        sections=section_starts(results),
        notes=[*results.caption(), *results.details()],
        states=results.states(),
        plots=[_embedded(rendered(chart(results), "png"), "png") for chart in charts],
        cards=[_card(results, line) for line in results.lines[:_MOST_PICTURED]],
    )


def _card(results: Results, line: RowResult) -> dict[str, str]:
    grids = [path for path in map(results.result_store.samples, line.trials) if path.exists()]
    return {
        "name": line.row.name,
        "samples": _embedded(grids[0].read_bytes(), "png") if grids and line.entries else "",
        "diagram": _embedded(draw(line.spec.graph, None, "svg"), "svg+xml"),
    }


def _has_charts(results: Results) -> bool:
    return any(line.is_whole and line.protocol for line in results.lines)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
