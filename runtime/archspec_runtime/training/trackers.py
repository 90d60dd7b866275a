"""TensorBoard and Weights & Biases, behind one interface. Neither ever costs the run."""

import importlib
import json
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

lazy import wandb
lazy from torch.utils.tensorboard import SummaryWriter

from archspec import InputError, Spec
from archspec.files import write_text
from archspec.graph.summary import cost_counts
from archspec.spec.recipe import Train
from archspec_runtime.system.progress import say

type Row = dict[str, Any]


class Tracker(Protocol):
    def write(self, step: int, values: dict[str, float]) -> None: ...
    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, folder: Path, step: int) -> None:
        self.writer = SummaryWriter(folder / "tensorboard", purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """A run folder is one run there. It cannot take points back, so a step is sent only once."""

    def __init__(self, folder: Path, spec: Spec, name: str, group: str | None) -> None:
        self.path = folder / "wandb" / "sent.json"
        self.sent: dict[str, Any] = {"project": spec.train.wandb, "id": secrets.token_hex(6)}
        before = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        self.sent |= before if before.get("project") == spec.train.wandb else {}
        team, _, project = str(spec.train.wandb).rpartition("/")
        graph = spec.graph
        try:
            self.run = wandb.init(
                entity=team or None,
                project=project,
                id=self.sent["id"],
                resume="allow",
                name=name,
                group=group,
                config=json.loads(json.dumps({**graph.params, **spec.recipe}, default=str))
                | {"cost": cost_counts(graph.cost)},
                dir=folder,
                reinit="create_new",
                settings=wandb.Settings(console="off", silent=True),
            )
        except wandb.Error as error:
            hint = "run `wandb login`, or set WANDB_MODE=offline"
            raise InputError(f"cannot log to Weights & Biases: {error}\n  hint: {hint}") from None
        self.run.define_metric("*", step_metric="step")

    def write(self, step: int, values: dict[str, float]) -> None:
        last = self.sent.setdefault("last", {})  # each curve's step and value

        def is_new(name: str) -> bool:
            """A study may score a step again, under other settings."""
            before, value = last.get(name, (0, None))
            return step > before or (
                step == before and "loss" not in values and values[name] != value
            )

        if new := {name: values[name] for name in filter(is_new, values)}:
            self.run.log({"step": step, **new})
            last |= {name: [step, value] for name, value in new.items()}
            write_text(self.path, json.dumps(self.sent))

    def close(self) -> None:
        self.run.finish()


def check_installed(recipe: Train) -> None:
    for name in ("tensorboard", "wandb"):
        if getattr(recipe, name):
            importlib.import_module(name)


class Trackers:
    """Those that the recipe asks for. `so_far` is the run's log, up to the step it is at."""

    def __init__(
        self,
        folder: Path,
        spec: Spec,
        name: str,
        group: str | None,
        step: int,
        so_far: Sequence[Row],
    ) -> None:
        self.each: list[Tracker] = []
        is_new = not (folder / "tensorboard").exists()
        if spec.train.wandb:
            try:
                self.each.append(WeightsAndBiases(folder, spec, name, group))
            except InputError as error:
                if not step:  # nothing is lost yet, and it is likely a mistake
                    raise
                say(f"{error}\nThe run goes on, and the next resume sends what is missing.")
        if spec.train.tensorboard and is_new:
            self.each.append(TensorBoard(folder, 0))
        for row in so_far:
            self.write(row)
        if spec.train.tensorboard and not is_new:
            self.each.append(TensorBoard(folder, step))

    def write(self, row: Row) -> None:
        by_time = {f"t_losses/{index}": loss for index, loss in enumerate(row.get("t_losses", ()))}
        values = {name: v for name, v in (row | by_time).items() if isinstance(v, float)}
        self.each = [t for t in self.each if _works(t, partial(t.write, row["step"], values))]

    def close(self) -> None:
        for tracker in self.each:
            _works(tracker, tracker.close)


def _works(tracker: Tracker, call: Callable[[], None]) -> bool:
    try:
        call()
    except Exception as error:
        say(f"{type(tracker).__name__} has failed, and the run goes on without it: {error}")
        return False
    return True
