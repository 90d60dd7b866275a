"""A MeanFlow step beside a flow step of the same network, as a long run takes them.

python -m benchmarks.mean_flow [SPEC BATCH_SIZE]
"""

import sys
from functools import partial
from itertools import cycle

import archspec
from archspec_runtime.analysis.bench import for_long_run, random_batch, ready_trainer
from archspec_runtime.system.devices import pick_device
from benchmarks.timing import interleaved, report


def run(name: str, batch_size: int, rounds: int) -> None:
    device, steps = pick_device(), {}
    for process in ("mean_flow", "flow"):
        # Muon's cost, which both would share, would flatter the ratio.
        recipe = {"process": process, "batch_size": batch_size, "optimizer": "adamw"}
        spec = archspec.load(name, train=recipe)
        trainer = ready_trainer(spec, for_long_run(spec, device))
        batches = cycle([random_batch(spec, device) for _ in range(rounds)])
        steps[process] = partial(next, map(trainer.train_step, batches))
    report(f"{name}, training, batch {batch_size}", interleaved(steps, rounds))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1], int(sys.argv[2]), 5)
    else:
        run("pmf_tiny", 32, 31)
        run("pmf_b16", 8, 5)
