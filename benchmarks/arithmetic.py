"""What a GPU's arithmetic does to the final loss, without a GPU: a very small JiT, three seeds.

TRITON_INTERPRET=1 python -m benchmarks.arithmetic [fp32] [kernels] [fp8]

Our kernels run in Triton's interpreter, and float8 products on the CPU.
"""

import sys
from collections import Counter
from collections.abc import Callable
from statistics import mean, stdev
from typing import Any

import torch
from torch import fx

import archspec
from archspec.nn.linear import Linear
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.sources import open_data
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.studies.val_loss import comparable_val_loss
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.kernels import activation, float8, heads, residual_stream
from archspec_runtime.system.kernels.fusion import fuse
from archspec_runtime.system.kernels.launching import Tiling
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.training.initial_model import new_model
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.trainer import Trainer

CPU = torch.device("cpu")
SIZES = {"image_size": 16, "patch": 4, "width": 48, "heads": 3, "depths": [2], "bottleneck": 0}
RECIPE = {"data": "fashion-mnist", "steps": 200, "batch_size": 8, "warmup_steps": 20}
PASSES = {"fp32": [], "kernels": [fuse], "fp8": [fuse, float8.use_float8]}
_OURS = activation.activate, heads.heads, residual_stream.step, float8.linear


def final_loss(way: str, seed: int, calls: Counter[str]) -> float:
    def backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        for run in PASSES[way]:
            run(module)
        calls.update(node.target.__name__ for node in module.graph.nodes if node.target in _OURS)
        return module.forward

    spec = archspec.load("jit_tiny", **SIZES, train=RECIPE | {"seed": seed, "precision": "fp32"})
    data, model = open_data("fashion-mnist"), new_model(spec)
    execution = Execution(CPU, "bf16" if PASSES[way] else "fp32", compiled=False)
    schedule = Schedule.of(spec.train, len(data))
    trainer = Trainer(model, Objective(spec, CPU), schedule, execution, Ranks(CPU))
    if PASSES[way]:
        torch.compiler.reset()
        heads.use_head_kernels(model)
        for block in spec.graph.blocks:
            model.get_submodule(block.key).compile(backend=backend, dynamic=False, fullgraph=True)
    for batch in Examples(data, spec).batches(trainer.batch_ranges(), CPU):
        trainer.train_step(batch)
    plain = archspec.build(spec).eval()
    plain.load_state_dict(model.state_dict())
    return comparable_val_loss(plain, spec, data, CPU)


if __name__ == "__main__":
    Linear.forward = torch.nn.Linear.forward  # type: ignore[method-assign,assignment]  # a GPU's
    for kernel in activation, residual_stream:  # each program is slow here
        kernel.TILING = Tiling(values=2**14, programs=1)  # type: ignore[attr-defined]
    for way in sys.argv[1:] or PASSES:
        calls: Counter[str] = Counter()
        losses = [final_loss(way, seed, calls) for seed in range(3)]
        each = ", ".join(f"{loss:.4f}" for loss in losses)
        print(
            f"{way:8} {mean(losses):.4f} ± {stdev(losses):.4f} ({each}) {dict(calls)}", flush=True
        )
