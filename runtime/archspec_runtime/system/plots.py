"""Figures, made without pyplot and its global state. Users' text in them is never read as maths."""

from io import BytesIO
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from matplotlib.figure import Figure
lazy from matplotlib.text import Text

from archspec.files import atomic
from archspec.png_marker import with_png_marker


def new_figure(width: float, height: float) -> Any:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def rendered(figure: Any, kind: str) -> bytes:
    ticks = {
        id(t)
        for axes in figure.axes
        for t in (*axes.xaxis.findobj(Text), *axes.yaxis.findobj(Text))
    }
    for text in figure.findobj(Text):
        text.set_parse_math(id(text) in ticks)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # conferences refuse Type 3 fonts
        figure.savefig(stream := BytesIO(), format=kind)
    return with_png_marker(stream.getvalue())


def save_figure(figure: Any, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(rendered(figure, path.suffix.lower()[1:]))
