"""Each family's step and sampling as the runtime tunes them, beside its plain model in eager bf16.

python -m benchmarks.families [SPEC ...]
"""

import sys

import torch
from torch import Tensor

import archspec
from archspec import Spec
from archspec.spec.loader import SHIPPED
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of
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
        guided = GuidedDenoiser(self.model, process_of(self.spec), self.spec.sample)
        with self.execution.autocast():
            return guided.solve(heun, {LABEL: labels}, noise)


if __name__ == "__main__":
    tiny = map(archspec.load, sorted(SHIPPED.glob("*_tiny.yaml")))
    # The plain loop knows only labels and the flow.
    for name in sys.argv[1:] or [spec.name for spec in tiny if not spec.graph.origins]:
        Contest(name, Plain, name, 32, 3).run(sampled=1)
