"""`metrics.jsonl`, and the loss plot that is drawn from it."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from matplotlib.ticker import LogFormatter

from archspec.files import read_rows, write_rows
from archspec_runtime.system.plots import new_figure, save_figure
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.training.objective import Objective

Row = dict[str, Any]

TIME_RANGES = 5  # the loss is also logged for each of this many even ranges of t


def step_metrics(objective: Objective, terms: Tensor, t: Tensor) -> dict[str, Tensor]:
    """From each loss term for each of this rank's images. The ranks' metrics sum to the step's."""
    losses, size = objective.total(terms), objective.spec.train.batch_size
    ranges = (t * TIME_RANGES).long().clamp_max(TIME_RANGES - 1)
    is_in = ranges == torch.arange(TIME_RANGES, device=t.device)[:, None]
    by_term = zip(objective.terms, terms.sum(1) / size, strict=True)
    return {
        "loss": losses.sum() / size,
        **{f"loss_{name}": loss for name, loss in by_term},
        "t_losses": (is_in * losses).sum(1),
        "t_counts": is_in.sum(1).float(),
    }


class Meter:
    """The means since the last row. Values stay on the device until a row needs them."""

    def __init__(self, ranks: Ranks, step: int, progress: dict[str, Any]) -> None:
        """Carry on from what `progress` gave for a checkpoint at `step`."""
        self.ranks, self.step = ranks, step
        self.sums: dict[str, NDArray[np.float64]] = {
            name: np.array(total) for name, total in progress.get("sums", {}).items()
        }
        self.started = time.monotonic() - progress.get("seconds", 0.0)
        self.pending: list[dict[str, Tensor]] = []

    def add(self, metrics: dict[str, Tensor]) -> None:
        self.pending.append(metrics)

    def count(self, name: str, amount: object) -> None:
        self.sums[name] = self.sums.get(name, np.zeros(())) + np.asarray(amount, np.float64)

    def progress(self) -> dict[str, Any]:
        """What a checkpoint needs to carry on. Every rank must ask; a NaN stops them all."""
        names = list(self.pending[0]) if self.pending else []
        columns = [self.ranks.all_reduce(torch.stack([f[n] for f in self.pending])) for n in names]
        self.pending.clear()
        for values in zip(*(column.numpy() for column in columns), strict=True):
            self.step += 1
            if not all(np.isfinite(value).all() for value in values):
                message = f"the loss or its gradient stopped being finite at step {self.step}"
                hint = "the checkpoints from before are kept; try a lower train.lr, or clipping"
                raise self.ranks.error(f"{message}\n  hint: {hint}")
            for name, value in zip(["steps", *names], [1, *values], strict=True):
                self.count(name, value)
        sums = {name: total.tolist() for name, total in self.sums.items()}
        return {"sums": sums, "seconds": time.monotonic() - self.started}

    def row(self, batch_size: int) -> Row:
        now = self.progress()
        self.sums.clear()
        steps, seconds, waited, t_losses, t_counts = (
            now["sums"].pop(n)
            for n in ("steps", "step_seconds", "data_wait", "t_losses", "t_counts")
        )
        return {
            "step": self.step,
            **{name: total / steps for name, total in now["sums"].items()},
            "t_losses": [a / b if b else None for a, b in zip(t_losses, t_counts, strict=True)],
            "images_per_second": round(steps * batch_size / seconds, 1),
            "data_wait_seconds": round(waited / steps, 6),
            "seconds": round(now["seconds"], 3),
        }


class Log:
    """Rows after the checkpoint that a run resumes from will be written again, so they go."""

    def __init__(self, folder: Path, step: int) -> None:
        self.path = folder / "metrics.jsonl"
        self.rows = rows_up_to(folder, step)
        write_rows(self.path, self.rows)

    def write(self, row: Row) -> None:
        self.rows.append(row)
        try:
            with self.path.open("a") as stream:
                stream.write(json.dumps(row) + "\n")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None


def rows_up_to(folder: Path, step: int) -> list[Row]:
    return [row for row in read_rows(folder / "metrics.jsonl") if row["step"] <= step]


def plot_loss(rows: list[Row], path: Path) -> None:
    """It is drawn at each save, so it has fixed margins and plain ticks, which are quick."""
    figure = new_figure(6.4, 3.6)
    figure.set_layout_engine(None)
    axes = figure.add_axes((0.12, 0.13, 0.85, 0.84))
    terms = [name for name in rows[-1] if name.startswith("loss_")]
    lowest = 1.0
    for name in ["loss", *terms * (len(terms) > 1), "val_loss"]:
        if points := {row["step"]: row[name] for row in rows if name in row}:
            axes.plot(
                list(points),
                list(points.values()),
                label=name,
                marker="." if len(points) < 20 else "",
            )
            lowest = min(lowest, *points.values())
    axes.set(xlabel="step", ylabel="loss", yscale="log" if lowest > 0 else "linear")
    if lowest > 0:
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())
    axes.grid(which="both", alpha=0.25)
    axes.legend(loc="upper right")
    save_figure(figure, path)
