"""`metrics.jsonl`, and the loss plot that is drawn from it."""

import json
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from archspec import InputError
from archspec.files import atomic, write_text

Row = dict[str, float]


class Diverged(InputError):
    pass


class Metrics:
    """A row holds the means since the row before. They are summed on the device until then."""

    def __init__(self, path: Path, step: int, progress: dict[str, Any]) -> None:
        """Carry on from a checkpoint at `step`. Rows after it will be written again, so they go."""
        self.path = path
        self.rows = [row for row in read_rows(path) if row["step"] <= step]
        write_text(path, "".join(json.dumps(row) + "\n" for row in self.rows))
        self.sums: dict[str, Tensor | float] = dict(progress.get("sums", {}))
        self.started = time.monotonic() - progress.get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def add(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0.0) + value

    def progress(self, step: int) -> dict[str, Any]:
        """What a checkpoint needs in order to carry on. Raises Diverged in place of a bad one."""
        sums = {name: float(total) for name, total in self.sums.items()}
        if not all(map(math.isfinite, sums.values())):
            raise Diverged(f"the loss or its gradient stopped being finite by step {step}")
        return {"sums": sums, "seconds": self.seconds}

    def write(self, step: int, batch_size: int, **values: float) -> Row:
        last = self.rows[-1] if self.rows else {"step": 0, "seconds": 0.0}
        now, steps = self.progress(step), step - last["step"]
        row = {
            "step": step,
            **{name: total / steps for name, total in now["sums"].items()},
            **values,
        }
        row["images_per_second"] = round(steps * batch_size / (now["seconds"] - last["seconds"]), 1)
        row["seconds"] = now["seconds"]
        with self.path.open("a") as stream:
            stream.write(json.dumps(row) + "\n")
        self.rows.append(row)
        self.sums.clear()
        return row


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(json.JSONDecodeError):  # a line that a kill cut short
            rows.append(json.loads(line))
    return rows


def plot_loss(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    terms = [name for name in rows[-1] if name.startswith("loss_")]
    for name in ["loss", *terms] if len(terms) > 1 else ["loss"]:
        points = [(row["step"], row[name]) for row in rows if name in row]
        axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 20 else "")
    is_positive = all(row[name] > 0 for row in rows for name in terms if name in row)
    axes.set(xlabel="step", ylabel="loss", yscale="log" if is_positive else "linear")
    axes.grid(which="both", alpha=0.25)
    if len(terms) > 1:
        axes.legend()
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
