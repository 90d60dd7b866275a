"""A training step and sampling of JiT, beside the hand-written baseline.

python -m benchmarks.jit [small] [odd] [b16]
"""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import archspec
from archspec_runtime.data.batches import Batch
from archspec_runtime.execution import Execution, pick_device
from archspec_runtime.ranks import Ranks
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.schedule import Schedule
from archspec_runtime.training.trainer import Trainer
from benchmarks import baseline
from benchmarks.timing import interleaved, report


@dataclass(frozen=True)
class Case:
    params: dict[str, Any]
    batch_size: int
    solver_steps: int
    rounds: int


_SMALL = {"image_size": 32, "patch": 4, "width": 128, "heads": 4, "depths": [6], "bottleneck": 32}
_ODD = {"image_size": 96, "patch": 8, "width": 320, "heads": 5, "depths": [5], "bottleneck": 64}
CASES = {
    "small": Case(_SMALL | {"classes": 10, "context_tokens": 4}, 64, 10, 7),
    "odd": Case(_ODD | {"classes": 100, "context_tokens": 8}, 12, 10, 5),
    "b16": Case({}, 128 if torch.cuda.is_available() else 8, 2, 3),
}


def run(name: str, case: Case) -> None:
    device, size = pick_device(), case.batch_size
    recipe = {"batch_size": size, "steps": 100_000}
    sampling = {"solver": "heun", "steps": case.solver_steps, "cfg": 2.9, "compile": True}
    spec = archspec.load("jit_b16", **case.params, train=recipe, sample=sampling)
    execution = Execution.choose(spec.graph, device, "auto", "auto", size * recipe["steps"])
    params = spec.graph.params
    names = "image_size patch width heads bottleneck classes context_tokens context_start"
    peer = baseline.JiT(depth=params["depths"][0], **{n: params[n] for n in names.split()}).to(
        device
    )
    torch._dynamo.config.recompile_limit = 64
    for block in peer.blocks:
        block.compile(dynamic=False)

    x, noise = torch.randn(2, size, *spec.image.shape, device=device)
    y, t = torch.randint(spec.classes, (size,), device=device), torch.rand(size, device=device)
    theirs = baseline.Trainer(peer, bf16=execution.precision == "bf16")
    schedule, objective = Schedule.of(spec.train, size), Objective(spec, device)
    ours = Trainer(archspec.build(spec), objective, schedule, execution, Ranks(device))
    steps = {
        "baseline": partial(theirs.step, x, y, t, noise),
        "archspec": partial(ours.advance, Batch(x, y, t, noise)),
    }
    print(f"{name}: {execution}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    report(f"{name}, training step, batch {size}", interleaved(steps, 3 * case.rounds))

    for count in (size, 1):
        sampler = Sampler(archspec.build(spec), spec.sample, device, count)

        def sample_theirs(count: int = count) -> None:
            with execution.autocast():
                baseline.heun(peer, noise[:count], y[:count], case.solver_steps, cfg=2.9)

        tasks = {"baseline": sample_theirs, "archspec": partial(sampler, y[:count], noise[:count])}
        report(
            f"{name}, Heun-{case.solver_steps} with CFG, batch {count}",
            interleaved(tasks, case.rounds),
        )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        run(chosen, CASES[chosen])
