"""Each family's step and sampling as the runtime tunes them, beside its plain model in eager bf16.

python -m benchmarks.families [SPEC ...]
"""

import sys

import torch
from torch import Tensor

import archspec
from archspec import Spec
from archspec.spec.loader import SHIPPED
from archspec_runtime.data.batches import Batch
from archspec_runtime.diffusion.guidance import Guided, even_times
from archspec_runtime.diffusion.solvers import heun
from archspec_runtime.system.execution import Execution
from benchmarks import baseline
from benchmarks.contest import Contest


class Plain:
    """What a user gets from `archspec.build` in a loop of their own."""

    def __init__(self, spec: Spec, execution: Execution) -> None:
        self.spec, self.execution = spec, execution
        self.model = archspec.build(spec).to(execution.device)
        self.trainer = baseline.Trainer(self.model, execution.precision == "bf16")

    def step(self, batch: Batch) -> None:
        self.trainer.step(batch.x, batch.y, batch.t, batch.noise)

    @torch.no_grad()
    def sample(self, labels: Tensor, noise: Tensor) -> Tensor:
        guided = Guided(self.model, self.spec.sample, self.spec.train, self.spec.classes)
        with self.execution.autocast():
            return heun(guided.velocity(labels), noise, even_times(self.spec.sample.steps))


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in SHIPPED.glob("*_tiny.yaml")):
        Contest(name, Plain, name, 32, 3).run(sampled=1)
