"""The small JiT through `archspec train` and `sample`, at default settings, beside the baseline.

python -m benchmarks.calls
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import archspec
from archspec.files import read_rows
from archspec.graph.stored import stored_text
from archspec_runtime import sample
from archspec_runtime.analysis.bench import random_batch
from benchmarks.jit import CONTESTS, ByHand
from benchmarks.timing import interleaved, report


def step_seconds(spec: archspec.Spec) -> float:
    """From the log of a long run that is stopped early. Reading the data counts."""
    recipe = {"data": "fashion-mnist", "steps": 10**5, "log_every": 20, "max_minutes": 1.25}
    with TemporaryDirectory() as folder:
        path, run = Path(folder, "small.yaml"), Path(folder, "run")
        path.write_text(stored_text(archspec.load(spec, train=recipe)))
        subprocess.run([sys.executable, "-m", "archspec", "train", path, "--out", run])
        rates = [row["images_per_second"] for row in read_rows(run / "metrics.jsonl")[1:]]
    return spec.train.batch_size / median(rates)


if __name__ == "__main__":
    spec, execution = CONTESTS[0].setting()
    spec = archspec.load(spec, sample={"steps": 50})
    peer, batch = ByHand(spec, execution), random_batch(spec, execution.device)
    timed = partial(interleaved, {"peer": partial(peer.step, batch)}, 30)
    before, ours, after = timed()["peer"], step_seconds(spec), timed()["peer"]
    report("archspec train, a step", {"peer": (before + after) / 2, "archspec": ours})
    model = archspec.build(spec).to(execution.device)
    for count in (16, 1):
        inputs = batch.y[:count] % spec.classes, batch.noise[:count]
        tasks = {"peer": partial(peer.sample, *inputs), "archspec": partial(sample, model, *inputs)}
        work = f"sample, Heun-50 with CFG, batch {count}"
        report(f"{work}, at first", interleaved(tasks, 3))
        compiled = dict(tasks, archspec=partial(tasks["archspec"], compile=True))
        report(f"{work}, once compiled", interleaved(compiled, 3))
