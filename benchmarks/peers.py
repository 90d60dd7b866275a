"""DiT and the DDPM U-Net beside diffusers' models, which are compiled whole.

They train as the hand-written JiT does. They sample with bf16 weights and our own loop, which has
both branches of CFG in one batch, as diffusers' pipelines do.

python -m benchmarks.peers [dit_small] [dit_b2] [unet_small] [unet]
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import torch
from diffusers.models.transformers.dit_transformer_2d import DiTTransformer2DModel
from diffusers.models.unets.unet_2d import UNet2DModel
from torch import Tensor, nn

from archspec import Spec
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import heun
from archspec_runtime.system.execution import Execution
from benchmarks import baseline
from benchmarks.contest import Contest, named


def dit(params: dict[str, Any]) -> nn.Module:
    return DiTTransformer2DModel(
        params["heads"],
        params["width"] // params["heads"],
        in_channels=3,
        num_layers=params["depths"][0],
        sample_size=params["image_size"],
        patch_size=params["patch"],
        num_embeds_ada_norm=params["classes"],
    )


def unet(params: dict[str, Any]) -> nn.Module:
    kinds = ["Attn" * (level in params["attend_at"]) for level in range(params["levels"])]
    return UNet2DModel(
        block_out_channels=tuple(params["width"] * n for n in params["multipliers"]),
        layers_per_block=params["depths"][0],
        down_block_types=tuple(f"{kind}DownBlock2D" for kind in kinds),
        up_block_types=tuple(f"{kind}UpBlock2D" for kind in reversed(kinds)),
        attention_head_dim=None,
        norm_num_groups=params["groups"],
        num_class_embeds=params["classes"] + 1,
    )


class Called(nn.Module):
    """A model of diffusers, called as ours are."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        net.compile(dynamic=False)

    def forward(self, z: Tensor, t: Tensor, y: Tensor, outputs: Sequence[str] = ()) -> Any:
        x = self.net(z.to(self.net.dtype), 1000 * t, y).sample  # type: ignore[arg-type]
        return {"prediction": x} if outputs else x


class Diffusers:
    def __init__(self, spec: Spec, execution: Execution) -> None:
        params, is_bf16 = spec.graph.params, execution.precision == "bf16"
        self.net = (unet if "multipliers" in params else dit)(params).to(execution.device)
        self.spec, self.dtype = spec, torch.bfloat16 if is_bf16 else torch.float32
        self.trainer = baseline.Trainer(Called(self.net), is_bf16)
        self.guided: GuidedDenoiser | None = None

    def step(self, batch: Batch) -> None:
        self.trainer.step(batch.x, batch.y, batch.t, batch.noise)

    @torch.no_grad()
    def sample(self, labels: Tensor, noise: Tensor) -> Tensor:
        spec = self.spec
        if self.guided is None:
            twin = Called(nn.Module.to(copy.deepcopy(self.net), self.dtype).eval())
            self.guided = GuidedDenoiser(twin, process_of(spec), spec.sample)
        return self.guided.solve(heun, {LABEL: labels}, noise)


_DIT = {"patch": 4, "width": 192, "heads": 3, "depths": [6], "classes": 10}
_UNET = {"width": 32, "multipliers": [1, 2, 2], "depths": [1, 1, 1], "groups": 8, "classes": 10}
CONTESTS = [
    Contest("dit_small", Diffusers, "dit_b2", 32, 9, _DIT),
    Contest("dit_b2", Diffusers, "dit_b2", 8, 3),
    Contest("unet_small", Diffusers, "ddpm_unet", 32, 9, _UNET),
    Contest("unet", Diffusers, "ddpm_unet", 16, 3, {"classes": 10}),
]

if __name__ == "__main__":
    for contest in named(CONTESTS, sys.argv[1:]):
        contest.run(sampled=1)
