"""Small training runs, and what they leave."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from support import MICRO

import archspec
from archspec.files import read_rows
from archspec_runtime import train
from archspec_runtime.store.checkpoints import newest_checkpoint

RECIPE = {"steps": 12, "batch_size": 8, "schedule": "constant", "warmup_steps": 2, "log_every": 1}
RECIPE |= {"val_images": 8}


@cache  # each of its settings takes a trial of its own to check
def micro_spec():
    return archspec.load("pixelu_tiny", **MICRO)


def run(out="run", params=None, **recipe):
    spec = archspec.load("pixelu_tiny", **MICRO | params) if params else micro_spec()
    return train(spec, out, "cpu", train=RECIPE | recipe, sample={"steps": 1})


def state(folder):
    file = newest_checkpoint(Path(folder))
    return {name: file.read(name) for name in file.header.sets}


def column(folder, name="loss"):
    return [row[name] for row in read_rows(Path(folder, "metrics.jsonl"))]


def photos(folder, classes, each=3):
    rng = np.random.default_rng(0)
    for name in classes:
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for index in range(each):
            pixels = rng.integers(256, size=(9, 14, 3), dtype=np.uint8)
            Pillow.fromarray(pixels).save(Path(folder, name, f"{index}.png"))
    return folder
