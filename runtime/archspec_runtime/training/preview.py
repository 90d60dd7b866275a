"""How a run is doing: a sample grid and scores of its newest checkpoint."""

from pathlib import Path

import torch

from archspec.files import atomic
from archspec_runtime.data.pictures import MODES
from archspec_runtime.interop.model_file import load_model, open_model, weight_sets
from archspec_runtime.progress import say
from archspec_runtime.sampling.labels import even_labels, named_classes
from archspec_runtime.sampling.shards import Job
from archspec_runtime.sampling.writers import writer_for
from archspec_runtime.scoring.display import summary_line
from archspec_runtime.scoring.sweep import ModelScores


def write_preview(run: Path, device: torch.device) -> None:
    """From the newest checkpoint: up to ten classes, a column each, always from the same noise."""
    checkpoint = open_model(run)
    spec = checkpoint.spec()
    suffix = ".png" if spec.image.channels in MODES else ".npz"
    path = run / "samples" / f"step-{checkpoint.header.step:08d}{suffix}"
    if path.exists():
        return
    model = load_model(checkpoint.path)
    classes = named_classes(model)
    shown = classes[:: max(1, len(classes) // 10)][:10]
    labels = even_labels(shown, len(shown) * (40 // len(shown)) if shown else 36)
    job = Job(model, spec.sample, labels, spec.train.seed)
    with atomic(path) as partial:
        writer_for(path, len(labels), spec.image.channels)(partial, job.in_memory(device), labels)
    say(f"Wrote {path}")


def score_newest(scores: ModelScores) -> None:
    file = scores.ranks.first(lambda: open_model(scores.folder))
    say(f"step {file.header.step}: {summary_line(scores.of(file, weight_sets(file, [])[0]))}")
