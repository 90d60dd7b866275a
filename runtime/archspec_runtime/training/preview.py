"""The sample grids in a run folder."""

from pathlib import Path

import torch

from archspec.files import atomic
from archspec_runtime.data.pictures import MODES
from archspec_runtime.interop.model_file import load_model, open_model
from archspec_runtime.progress import say
from archspec_runtime.sampling.labels import even_labels, named_classes
from archspec_runtime.sampling.sampler import sample_recipe
from archspec_runtime.sampling.shards import Job
from archspec_runtime.sampling.writers import writer_for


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
    job = Job(model, sample_recipe(spec), labels, spec.train.seed)
    with atomic(path) as partial:
        writer_for(path, len(labels), spec.image.channels)(partial, job.in_memory(device), labels)
    say(f"Wrote {path}")
