"""How the optimiser and the precision change what a small JiT learns on Fashion-MNIST.

python -m benchmarks.recipes optimizers|precision FOLDER

Finished runs in FOLDER are used again.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import archspec
import archspec_runtime
from archspec.files import read_rows
from archspec_runtime.analysis.bench import for_long_run, random_batch, ready_trainer
from archspec_runtime.system.devices import pick_device
from benchmarks.timing import interleaved, report

SPEC = "jit_tiny"
RATES = 3e-3, 6e-3, 1.2e-2, 2.4e-2


def loss(folder: Path, **recipe: Any) -> float:
    """On held-out images, at the end of a run whose rate has fallen to zero."""
    out = folder / "-".join(map(str, recipe.values()))
    recipe |= {"data": "fashion-mnist", "val_images": 2048, "val_every": 10**6}
    archspec_runtime.train(SPEC, out, train=recipe, sample={"steps": 1})
    found: float = read_rows(out / "metrics.jsonl")[-1]["val_loss"]
    print(f"{out.name:28} {found:.5f}", flush=True)
    return found


def optimizers(folder: Path) -> None:
    """Muon's runs are shortened until they end above the best loss of AdamW's 1,200 steps."""
    losses = {
        name: {lr: loss(folder, optimizer=name, lr=lr, steps=1200) for lr in RATES}
        for name in ("adamw", "muon")
    }
    goal, rate = min(losses["adamw"].values()), min(RATES, key=losses["muon"].__getitem__)
    steps = {"adamw": 1200, "muon": 0}
    for count in range(1200, 0, -200):
        if loss(folder, optimizer="muon", lr=rate, steps=count) > goal:
            break
        steps["muon"] = count
    if not steps["muon"]:
        sys.exit(f"Muon does not reach {goal:.5f} in as many steps")
    tasks, device = {}, pick_device()
    for name in steps:
        spec = archspec.load(SPEC, train={"optimizer": name})
        trainer = ready_trainer(spec, for_long_run(spec, device))
        tasks[name] = partial(trainer.train_step, random_batch(spec, device))
    each = interleaved(tasks, 50)
    report("a step", each)
    report(f"to a loss of {goal:.5f}, in {steps}", {n: steps[n] * each[n] for n in steps}, "s", 1)


def precision(folder: Path) -> None:
    """The plain model in float32, against all that the runtime does to it."""
    ways = {"fp32": False, "bf16": True} | ({"fp8": True} if pick_device().type == "cuda" else {})
    for name, compile in ways.items():
        recipe = {"precision": name, "compile": compile, "steps": 800}
        losses = [loss(folder, **recipe, seed=seed) for seed in range(3)]
        print(f"{name}: {mean(losses):.5f} ± {stdev(losses):.5f}")


if __name__ == "__main__":
    {"optimizers": optimizers, "precision": precision}[sys.argv[1]](Path(sys.argv[2]))
