"""Data and runs for the tests of conditions."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image as Pillow
from small_runs import RECIPE, photos

from archspec_runtime import train
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import with_data

CPU = torch.device("cpu")
EXACT = {"steps": 2, "precision": "fp32"}
IMAGES = "lib/super_resolution, lib/inpainting, lib/paired"
VECTOR = """
imports: [lib/conditions]
inputs: {pose: {type: vector, width: 2}}
edit: {time: {after: {op: add_vector, in: [_, pose]}}}
"""


def pairs(folder="pairs"):
    """Each source is its image's negative."""
    photos(folder, ["image"], each=10)
    Path(folder, "source").mkdir()
    for path in Path(folder, "image").iterdir():
        pixels = np.asarray(Pillow.open(path))[:8, :8]
        Pillow.fromarray(pixels).save(path)
        Pillow.fromarray(255 - pixels).save(Path(folder, "source", path.name))
    return folder


def batch_of(spec, data, span):
    spec, dataset = with_data(spec, open_data(data))
    return next(Examples(dataset, spec).batches([span], CPU))


def trained(spec, data, out="run", **recipe):
    return train(
        spec, out, "cpu", train=RECIPE | {"steps": 4, "data": data} | recipe, sample={"steps": 1}
    )
