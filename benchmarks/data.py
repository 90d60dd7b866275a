"""Reading data on one core and on all, beside torchvision's ImageFolder with ADM's crop.

python -m benchmarks.data
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image as Pillow
from sklearn.datasets import load_sample_images
from torchvision import datasets, transforms

import archspec
from archspec.launch import cores
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.packed import pack
from archspec_runtime.data.pictures import fitted
from archspec_runtime.data.sources import open_data
from benchmarks.timing import interleaved, report

IMAGES, BATCH = 1024, 64


def write_photos(root: Path) -> None:
    """Crops of two photographs, at ImageNet's usual size."""
    rng, photos = np.random.default_rng(0), load_sample_images().images
    for index in range(IMAGES):
        top, left = rng.integers(50), rng.integers(140)
        (root / str(index % 8)).mkdir(parents=True, exist_ok=True)
        picture = Pillow.fromarray(photos[index % 2][top : top + 375, left : left + 500])
        picture.save(root / str(index % 8) / f"{index}.jpg", quality=95)


def read(examples: Examples, workers: int = 0) -> int:
    spans = (range(first, first + BATCH) for first in range(0, len(examples.dataset), BATCH))
    return sum(1 for _ in examples.loaded(spans, workers))


def rates(root: Path) -> None:
    """To shuffled batches of uint8, which is what a loader's worker makes."""
    spec = archspec.load("jit_b16", classes=8)
    write_photos(root / "photos")
    start = time.perf_counter()
    pack(open_data(str(root / "photos")), root / "packed", spec.image, skip_unreadable=False)
    print(f"packing, all cores: {IMAGES / (time.perf_counter() - start):,.0f} images a second")
    steps = [partial(fitted, shape=spec.image), Pillow.fromarray]
    peer = datasets.ImageFolder(
        root / "photos", transforms.Compose([*steps, transforms.PILToTensor()])
    )
    loader = torch.utils.data.DataLoader(peer, BATCH, shuffle=True)

    tasks = {"ImageFolder": lambda: sum(1 for _ in loader)}
    ours = {
        n: partial(read, Examples(open_data(str(root / n)), spec)) for n in ("photos", "packed")
    }
    report(f"{IMAGES} images at 256 pixels", interleaved({**tasks, **ours}, 3))
    processes = torch.utils.data.DataLoader(
        peer, BATCH, shuffle=True, num_workers=cores(), persistent_workers=True
    )
    tasks = {
        "ImageFolder": lambda: sum(1 for _ in processes),
        "photos": partial(ours["photos"], workers=cores()),
    }
    report(f"the same with {cores()} workers", interleaved(tasks, 3))


def start_up(root: Path, count: int) -> None:
    """To the first step, on small files in a thousand classes: when they are new, and again."""
    for index in range(count):
        if index < 1000:
            (root / str(index)).mkdir(parents=True)
            Pillow.new("RGB", (32, 32), index).save(root / str(index) / "0.jpg")
        else:
            os.link(root / str(index % 1000) / "0.jpg", root / str(index % 1000) / f"{index}.jpg")
    time.sleep(2)  # files that have only just changed are not remembered
    for when in ("first", "later", "later"):
        command = sys.executable, "-m", "archspec", "train", f"--data={root}", f"--out={root}.run"
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            assert run.stderr and any("training for" in line for line in run.stderr)
            seconds, status = (
                time.perf_counter() - start,
                Path(f"/proc/{run.pid}/status").read_text(),
            )
            run.kill()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**10
        print(f"{count:,} files, {when} start: {seconds:.1f} s, {peak:,.0f} MiB", flush=True)


def memory(root: Path) -> None:
    """The peak after reading every image of ever larger arrays, which are holes on the disk."""
    spec = archspec.load("jit_b16")
    for count in (1_000, 10_000, 100_000):
        np.lib.format.open_memmap(root / "large.npy", "w+", np.uint8, (count, 256, 256, 3))
        read(Examples(open_data(str(root / "large.npy")), spec))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"after reading {count * 3 / 2**14:.1f} GiB: {peak:,.0f} MiB at most")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder))
        rates(Path(folder))
        for count in (130_000, 1_300_000):
            start_up(Path(folder, str(count)), count)
