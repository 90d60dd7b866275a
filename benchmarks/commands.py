"""Each command as a whole process, beside one that only imports torch; calls; and checkpoints.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import archspec
from archspec.graph.stored import stored_text
from archspec_runtime import load_model, sample, save_model
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.store.weights_file import Header, WeightsFile
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.state import state_of
from benchmarks.timing import interleaved, report

_SCORE = "--metrics fd_dinov2 --set score.reference_images=200 --seed {out}"
_SETUP = [
    "train --steps 8 --set train.snapshot_every=2 --out small",
    "train jit_b32 --data digits --steps 2 --batch-size 1 --set train.snapshot_every=1 "
    "--set sample.steps=1 --set train.val_every=0 --out large",
]
# Each on a small and on a large input.
COMMANDS = [
    *("check jit_tiny", "check"),
    *("info jit_tiny --device h100", "info pixsgr_h32 --device h100 --devices 64"),
    *("diff jit_tiny --set heads=2", "diff pixelu_h16 pixsgr_h16"),
    *("draw jit_tiny --out {out}.svg", "draw hdit_imagenet256 --out {out}.svg"),
    *("compile jit_tiny --out {out}", "compile --out {out}"),
    *("study plan fashion_table5", "study plan pixelu_table1 --device h100"),
    *("study report fashion_table5 --out {out}", "study report fashion_halving --out {out}"),
    *("data digits", "data fashion-mnist"),
    *("pack digits --size 32 --out {out}", "pack fashion-mnist --size 32 --out {out}"),
    *("train --steps 1 --out {out}", "train --steps 1 --set train.compile=true --out {out}"),
    *("sample small --n 10 --out {out}.png", "sample large --n 1 --steps 1 --out {out}.png"),
    *(f"score small --n 20 {_SCORE}", f"score small --n 200 {_SCORE}"),
    *("export small --out m{out}.py", "export large --out m{out}.py"),
    "export small --ema-width 0.07 --out {out}.safetensors",
    "export large --ema-width 0.07 --out {out}.safetensors",
]


def python(folder: Path, line: str) -> None:
    """With a new output, and a cold compiler cache."""
    out = str(time.time_ns())
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / f"cache{out}")}
    arguments = [sys.executable, *line.format(out=out).split()]
    subprocess.run(arguments, cwd=folder, env=os.environ | cache, capture_output=True, check=True)


def commands(folder: Path) -> None:
    for line in _SETUP:
        python(folder, f"-m archspec {line}")
    tasks = {"import torch": "-c __import__('torch')", **{c: f"-m archspec {c}" for c in COMMANDS}}
    seconds = interleaved({name: partial(python, folder, line) for name, line in tasks.items()}, 1)
    for name, own in seconds.items():
        print(f"{name:88} {own:6.2f} s {own / seconds['import torch']:6.1f}x as long", flush=True)


def calls(folder: Path) -> None:
    """Each in a process that has made it before."""
    for name, run in ("pixelu_tiny", folder / "small"), ("jit_b32", folder / "large"):
        model = load_model(run)
        tasks = {
            "load": partial(archspec.load, name),
            "build": partial(archspec.build, name),
            "load_model": partial(load_model, run),
            "save_model": partial(save_model, model, folder / "saved.safetensors"),
            "sample": partial(sample, model, [0], steps=1),
        }
        for call, seconds in interleaved(tasks, 1).items():
            print(f"{call:12} {name:12} {seconds:6.2f} s", flush=True)


def checkpoints(folder: Path) -> None:
    """A run waits for the copy, and goes on while that is written."""
    spec, cpu = archspec.load("jit_b16", train={"batch_size": 1}), torch.device("cpu")
    trainer = ready_trainer(spec, Execution(cpu, "fp32", compiled=False))
    trainer.train_step(random_batch(spec, cpu))
    state, header = state_of(trainer), Header(spec=stored_text(spec))

    def pickled() -> None:
        with (folder / "peer.pt").open("wb") as stream:
            torch.save(state, stream)
            os.fsync(stream.fileno())

    written = partial(WeightsFile.write, folder / "ours.safetensors", state, header)
    tasks = {
        "torch.save, synced": pickled,
        "archspec, waiting": partial(state_of, trainer),
        "then writing": written,
    }
    report("a checkpoint of jit_b16", interleaved(tasks, 3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        commands(Path(name))
        calls(Path(name))
        checkpoints(Path(name))
