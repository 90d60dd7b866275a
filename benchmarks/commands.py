"""Each command as a whole process, beside one that only imports torch; and checkpoints.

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
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.store.weights_file import Header, WeightsFile
from archspec_runtime.system.execution import Execution
from benchmarks.timing import interleaved, report

COMMANDS = [
    "check",
    "compile --out {out}",
    "study plan pixelu_table1",
    "train --steps 1 --out {out}",
    "train --steps 1 --set train.compile=true --out {out}",
    "sample run --n 10 --out {out}.png",
    "sample run --n 200 --out {out}.npz",
    "score run --n 200 --metrics fd_dinov2 --set score.reference_images=200 --seed {out}",
    "pack fashion-mnist --size 32 --out {out}",
]


def python(folder: Path, line: str) -> None:
    """With a new output, and a cold compiler cache."""
    out = str(time.time_ns())
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / f"cache{out}")}
    arguments = [sys.executable, *line.format(out=out).split()]
    subprocess.run(arguments, cwd=folder, env=os.environ | cache, capture_output=True, check=True)


def commands(folder: Path) -> None:
    python(folder, "-m archspec train --steps 1 --out run")
    tasks = {"import torch": "-c __import__('torch')", **{c: f"-m archspec {c}" for c in COMMANDS}}
    seconds = interleaved({name: partial(python, folder, line) for name, line in tasks.items()}, 1)
    for name, own in seconds.items():
        print(f"{name:88} {own:6.2f} s {own / seconds['import torch']:6.1f}x as long", flush=True)


def checkpoints(folder: Path) -> None:
    """A run waits for the copy, and goes on while that is written."""
    spec, cpu = archspec.load("jit_b16", train={"batch_size": 1}), torch.device("cpu")
    trainer = ready_trainer(spec, Execution(cpu, "fp32", compiled=False))
    trainer.train_step(random_batch(spec, cpu))
    state, header = trainer.state(), Header(spec=stored_text(spec))

    def pickled() -> None:
        with (folder / "peer.pt").open("wb") as stream:
            torch.save(state, stream)
            os.fsync(stream.fileno())

    written = partial(WeightsFile.write, folder / "ours.safetensors", state, header)
    tasks = {
        "torch.save, synced": pickled,
        "archspec, waiting": trainer.state,
        "then writing": written,
    }
    report("a checkpoint of jit_b16", interleaved(tasks, 3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        commands(Path(name))
        checkpoints(Path(name))
