"""JiT beside the hand-written baseline.

python -m benchmarks.jit [small] [odd] [b16]
"""

import sys

import torch
from torch import Tensor

from archspec import Spec
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.system.execution import Execution
from benchmarks import baseline
from benchmarks.contest import Contest, named


class ByHand:
    def __init__(self, spec: Spec, execution: Execution) -> None:
        self.recipe, self.execution, params = spec.sample, execution, spec.graph.params
        names = "image_size patch width heads bottleneck classes context_tokens context_start"
        sizes = {name: params[name] for name in names.split()}
        self.model = baseline.JiT(depth=params["depths"][0], **sizes).to(execution.device)
        for block in self.model.blocks:
            block.compile(dynamic=False)
        self.trainer = baseline.Trainer(self.model, bf16=execution.precision == "bf16")

    def step(self, batch: Batch) -> None:
        self.trainer.step(batch.x, batch.y, batch.t, batch.noise)

    def sample(self, labels: Tensor, noise: Tensor) -> Tensor:
        with self.execution.autocast():
            return baseline.heun(self.model, noise, labels, self.recipe.steps, self.recipe.cfg)


_SMALL = {"image_size": 32, "patch": 4, "width": 128, "heads": 4, "depths": [6], "bottleneck": 32}
_ODD = {"image_size": 96, "patch": 8, "width": 320, "heads": 5, "depths": [5], "bottleneck": 64}
B16 = Contest("b16", ByHand, "jit_b16", 128 if torch.cuda.is_available() else 8, 3)
CONTESTS = [
    Contest("small", ByHand, "jit_b16", 64, 15, _SMALL | {"classes": 10, "context_tokens": 4}),
    Contest("odd", ByHand, "jit_b16", 12, 9, _ODD | {"classes": 100, "context_tokens": 8}),
    B16,
]

if __name__ == "__main__":
    for contest in named(CONTESTS, sys.argv[1:]):
        contest.run()
        contest.weigh()
