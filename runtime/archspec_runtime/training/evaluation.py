"""How a run is doing: sample grids and scores of its checkpoints. Neither ever costs the run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archspec.files import atomic, read_rows
from archspec.spec.diagnostics import error_message
from archspec.spec.recipe import Sample
from archspec_runtime.data.columns import has_conditions
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.pictures import MODES
from archspec_runtime.sampling.condition_sources import DatasetConditions
from archspec_runtime.sampling.labels import even_labels, named_classes
from archspec_runtime.sampling.shards import SamplingJob
from archspec_runtime.sampling.writers import writer_for
from archspec_runtime.scoring.display import summary_line
from archspec_runtime.scoring.model_scores import ModelScores
from archspec_runtime.store.checkpoints import checkpoint_steps
from archspec_runtime.store.ema import scored_ema, tracked_emas
from archspec_runtime.store.model_file import load_model
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.weights_file import WeightsFile
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.system.stopping import Stopped, StopRequest
from archspec_runtime.training.run import Run
from archspec_runtime.training.trackers import Trackers

_SPARE_MACS = 2e12  # a few seconds of a CPU


class Evaluation:
    """What a stop has interrupted is made along with the next one, so that training gets on."""

    def __init__(self, run: Run, schedule: Schedule, ranks: Ranks) -> None:
        self.run, self.schedule, self.ranks = run, schedule, ranks
        self.scores = ModelScores(run.spec, ranks, run.folder, run.dataset.class_names)
        self.waiting: dict[int, Path] = ranks.first(self._unfinished)  # checkpoints, by step
        self.trackers: Trackers | None = None

    def is_due(self, step: int) -> bool:
        return self._is_previewed(step) or self._is_scored(step)

    def run_pending(self, stop: StopRequest) -> None:
        ranks = self.scores.ranks = replace(
            self.ranks, around_tasks=stop.interruptible, outlives_errors=True
        )
        for step, path in sorted(self.waiting.items()):
            if self._is_previewed(step):
                _attempt(f"sample step {step}", partial(ranks.first, partial(self._preview, path)))
            if self._is_scored(step):
                _attempt(f"score step {step}", partial(self._score, path, ranks))
            del self.waiting[step]

    def _is_previewed(self, step: int) -> bool:
        return self.schedule.is_due(step, self.run.spec.train.sample_every)

    def _is_scored(self, step: int) -> bool:
        every = self.run.spec.train.score_every
        return every > 0 and self.schedule.is_due(step, every)

    def _unfinished(self) -> dict[int, Path]:
        spec, rows = self.run.spec, read_rows(self.run.folder / "scores.jsonl")
        ema = [*scored_ema(spec.score), *tracked_emas(spec.train), "raw"][0]
        how = {"ema": ema, "seed": spec.score.seed, "cfg": spec.sample.cfg}
        how.pop(spec.score.search or "", None)
        scored = {
            row["sampled"]["step"]
            for row in rows
            if how.items() <= row["sampled"].items()
            and row["protocol"]["samples"] == spec.score.samples
        }
        return {
            step: path
            for path, step in checkpoint_steps(self.run.folder).items()
            if (self._is_scored(step) and step not in scored)
            or (self._is_previewed(step) and not self._grid_path(step).exists())
        }

    def _grid_path(self, step: int) -> Path:
        suffix = ".png" if self.run.spec.image.channels in MODES else ".npz"
        return self.run.folder / "samples" / f"step-{step:08d}{suffix}"

    def _preview(self, checkpoint: Path) -> None:
        spec, step = self.run.spec, WeightsFile.open(checkpoint).step
        if not (path := self._grid_path(step)).exists():
            # So that trying a large model for a few steps does not end in an hour of sampling.
            macs, seen = spec.graph.cost.macs, step * spec.train.batch_size
            most = int(max(seen * macs, _SPARE_MACS) / max(4 * spec.sample.steps * macs, 1))
            model, device = load_model(checkpoint), self.ranks.device
            is_early = spec.own_guide_step > step  # for its guide
            recipe = spec.sample.model_copy(update={"autoguidance": 1} if is_early else {})
            write_grid(model, recipe, self.run.dataset, path, device, max(most, 1))
            say(f"Wrote {path}")

    def _score(self, checkpoint: Path, ranks: Ranks) -> None:
        file = ranks.first(lambda: WeightsFile.open(checkpoint))
        result = self.scores.score_configured_ema(file)
        say(f"step {file.step}: {summary_line(result)}")
        if self.trackers:
            self.trackers.write(result | {"step": file.step})


def write_grid(
    model: Any, recipe: Sample, data: Dataset, path: Path, device: torch.device, most: int = 40
) -> None:
    """Up to ten classes, a column each, or held-out conditions. The noise is the same in a run."""
    spec, classes = model.spec, named_classes(model)
    shown = classes[:: max(1, len(classes) // 10)][:10]
    labels = even_labels(shown, len(shown) * (40 // len(shown)) if shown else 36)[:most]
    given = None
    if has_conditions(spec):
        given = DatasetConditions.held_out(spec, model.class_names, data)
        labels = given.labels(min(most, 24))
    job = SamplingJob(model, recipe, labels, spec.train.seed, given=given)
    images = job.in_memory(device)
    with atomic(path) as unfinished:
        writer_for(path, len(labels), spec.image.channels)(unfinished, images, job)


def _attempt(what: str, task: Callable[[], None]) -> None:
    try:
        task()
    except Stopped:
        raise
    except Exception as error:
        say(f"Cannot {what}: {error_message(error) or repr(error)}")
        say("The run is not affected, and the next resume tries again if that checkpoint is kept.")
