"""A study's figures: quality against cost and against training compute, and the loss curves."""

from typing import Any

lazy from matplotlib.ticker import LogLocator

from archspec.units import rounded
from archspec_runtime.scoring.display import primary_metric
from archspec_runtime.studies.results import Results, RowResult
from archspec_runtime.system.plots import new_figure

_MOST_NAMED = 20  # rows in a legend
_MARKERS = "os^Dv"


def against_cost(results: Results) -> Any:
    """Of the rows that trained for longest, with a panel for each protocol."""
    figure, panels = _panels(results)
    for axes, lines in panels:
        longest, name = max(line.row.length for line in lines), primary_metric(lines[0].values)
        lines = [line for line in lines if line.row.length == longest and name in line.values]
        macs = {line: line.spec.graph.cost.macs for line in lines}
        handles = {x.row.name: _plot(axes, results, [x], [macs[x]], name) for x in lines}
        axes.xaxis.set_major_formatter(lambda value, _: rounded(value).replace(".000", ""))
        axes.locator_params("x", nbins=5)
        axes.set(xlabel="MACs for one image", ylabel=results.measures[name])
        axes.set_xlim(0, 1.15 * max(macs.values()))
        _finish(axes, handles)
    return figure


def against_compute(results: Results) -> Any:
    """A curve joins a row's rounds of halving, and rows that differ only in length."""
    figure, panels = _panels(results)
    for axes, lines in panels:
        halving, curves, handles = (
            results.plan.halving,
            dict[str, list[RowResult]](),
            dict[str, Any](),
        )
        name = halving.by if halving else primary_metric(lines[0].values)
        if halving:
            lines = [line for own in results.history.values() for each in own for line in each]
        for line in (line for line in lines if name in line.values):
            row = line.row
            others = {k: v for k, v in row.axes.items() if k not in ("train.steps", "train.epochs")}
            label = ", ".join(filter(None, [row.title, *(f"{k}={v}" for k, v in others.items())]))
            curves.setdefault(label, []).append(line)
        for label, own in curves.items():
            own.sort(key=lambda line: line.steps or 0)
            flops = [results.plan.training_flops(line.spec, line.steps) for line in own]
            handle = _plot(axes, results, own, flops, name)
            handles |= {label: handle} if label and own[-1].is_whole else {}
        axes.set(xlabel="training FLOPs", ylabel=results.measures.get(name, name))
        low, high = axes.dataLim.intervalx
        axes.set(**{"xscale": "log"} if high > 4 * low else {"xlim": (0, 1.15 * high)})
        if 4 * low < high < 100 * low:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:.3g}".replace("+", ""))
        axes.tick_params("x", which="minor", labelbottom=False)
        _finish(axes, handles)
    return figure


def loss_curves(results: Results) -> Any:
    """The validation loss of each seed; or the training loss, where there is too little of that."""
    figure, handles = new_figure(6.4, 4.2), dict[str, Any]()
    axes = figure.subplots()
    logs = [(line, results.result_store.metrics(e)) for line in results.lines for e in line.entries]
    is_validated = all(sum("val_loss" in row for row in rows) > 1 for _, rows in logs)
    name = "val_loss" if is_validated else "loss"
    for line, rows in logs:
        points = {row["step"]: row[name] for row in rows if name in row}
        marker, colour = "." if len(points) < 20 else "", _style(results, line)["color"]
        [curve] = axes.plot(list(points), list(points.values()), color=colour, lw=1, marker=marker)
        handles |= {line.row.name: curve} if line.is_whole else {}
    kind = "validation" if is_validated else "training"
    axes.set(xlabel="step", ylabel=f"{kind} loss, by each row's own objective")
    _finish(axes, handles)
    return figure


def _panels(results: Results) -> tuple[Any, list[tuple[Any, list[RowResult]]]]:
    whole = [line for line in results.lines if line.is_whole]
    groups = list(filter(None, ([x for x in whole if x.protocol == p] for p in results.protocols)))
    figure = new_figure(6.4 * len(groups), 4.2)
    panels = list(zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True))
    for axes, lines in panels:
        axes.set_title(f"Protocol {mark}" if (mark := results.mark(lines[0])) else "")
    return figure, panels


def _plot(axes: Any, results: Results, lines: list[RowResult], xs: list[Any], name: str) -> Any:
    means, spreads = [x.mean(name) for x in lines], [x.std(name) or 0 for x in lines]
    errors = spreads if any(spreads) else None
    return axes.errorbar(xs, means, errors, capsize=3, lw=1, **_style(results, lines[-1]))


def _style(results: Results, line: RowResult) -> dict[str, Any]:
    """Rows that halving has stopped are grey."""
    if not line.is_whole:
        return {"color": "0.7", "marker": ".", "zorder": 1}
    shape, colour = divmod([x.row for x in results.lines].index(line.row), 10)
    return {"color": f"C{colour}", "marker": _MARKERS[shape % len(_MARKERS)]}


def _finish(axes: Any, handles: dict[str, Any]) -> None:
    axes.grid(alpha=0.25)
    if 0 < len(handles) <= _MOST_NAMED:
        axes.legend(handles.values(), [name[:60] for name in handles], fontsize=8)
