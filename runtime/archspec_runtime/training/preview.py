"""How a run is doing: a sample grid and scores of its newest checkpoint."""

from pathlib import Path
from typing import Any

import torch

from archspec.files import atomic
from archspec.spec.recipe import Sample
from archspec_runtime.data.pictures import MODES
from archspec_runtime.interop.model_file import load_model, open_model, weight_sets
from archspec_runtime.progress import say
from archspec_runtime.sampling.labels import even_labels, named_classes
from archspec_runtime.sampling.shards import Job
from archspec_runtime.sampling.writers import writer_for
from archspec_runtime.scoring.display import summary_line
from archspec_runtime.scoring.model_scores import ModelScores

_SPARE_MACS = 2e12  # a few seconds of a CPU


def write_preview(run: Path, device: torch.device) -> None:
    """For the newest checkpoint, unless it has one."""
    checkpoint = open_model(run)
    spec = checkpoint.spec()
    suffix = ".png" if spec.image.channels in MODES else ".npz"
    path = run / "samples" / f"step-{checkpoint.header.step:08d}{suffix}"
    if not path.exists():
        # So that trying a large model for a few steps does not end in an hour of sampling.
        macs, seen = spec.graph.cost.macs, checkpoint.step * spec.train.batch_size
        most = int(max(seen * macs, _SPARE_MACS) / max(4 * spec.sample.steps * macs, 1))
        write_grid(load_model(checkpoint.path), spec.sample, path, device, max(most, 1))
        say(f"Wrote {path}")


def write_grid(
    model: Any, recipe: Sample, path: Path, device: torch.device, most: int = 40
) -> None:
    """Up to ten classes, a column each, from the same noise throughout a run."""
    spec, classes = model.spec, named_classes(model)
    shown = classes[:: max(1, len(classes) // 10)][:10]
    labels = even_labels(shown, len(shown) * (40 // len(shown)) if shown else 36)[:most]
    images = Job(model, recipe, labels, spec.train.seed).in_memory(device)
    with atomic(path) as partial:
        writer_for(path, len(labels), spec.image.channels)(partial, images, labels)


def score_newest(scores: ModelScores) -> None:
    file = scores.ranks.first(lambda: open_model(scores.folder))
    say(f"step {file.header.step}: {summary_line(scores.of(file, weight_sets(file, [])[0]))}")
