"""How each kind of loss is computed."""

from collections.abc import Callable
from functools import singledispatch

import torch
import torch.nn.functional as F
from torch import Tensor

from archspec import InputError, Spec
from archspec.graph.types import Tokens
from archspec.nn.grid import as_nchw, as_tokens
from archspec.spec.losses import Loss, Lpips, Mse, PseudoHuber, Repa
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.store.pretrained import VisionTransformer, as_rgb, lpips_network

# From an output and its batch to values whose mean for each image is that image's loss.
# An image output arrives as the predicted clean image, in float32.
Term = Callable[[Tensor, Batch], Tensor]

_SMALLEST_FOR_LPIPS = 32


@singledispatch
def loss_term(loss: Loss, spec: Spec, device: torch.device) -> Term:
    """Set a loss up, before training starts. Register a function here for each kind."""
    raise InputError(f"no function is registered with `loss_term` for the kind `{loss.name}`")


def is_pointwise(loss: Loss) -> bool:
    return type(loss) in (Mse, PseudoHuber)


@loss_term.register
def _mse(loss: Mse, spec: Spec, device: torch.device) -> Term:
    return lambda x, batch: batch.error(x).square()


@loss_term.register
def _pseudo_huber(loss: PseudoHuber, spec: Spec, device: torch.device) -> Term:
    return lambda x, batch: (batch.error(x).square() + loss.c**2).sqrt() - loss.c


@loss_term.register
def _repa(loss: Repa, spec: Spec, device: torch.device) -> Term:
    kind = spec.graph.outputs[loss.output].type
    assert isinstance(kind, Tokens)
    grid = loss.grid or kind.grid
    teacher = VisionTransformer(loss.teacher, loss.weights_file, grid).to(device)
    if teacher.width != kind.width:
        message = f"`{loss.output}` is {kind.width} wide, but {loss.teacher} is {teacher.width}"
        raise InputError(f"{message}; in the shipped specs, --set repa_width={teacher.width}")

    def term(tokens: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            target = teacher(batch.x)[1].float()
        if loss.spatial_norm:
            std, mean = torch.std_mean(target, dim=1, keepdim=True)
            target = (target - 0.8 * mean) / (std + 1e-6)
        if grid != kind.grid:
            tokens = as_tokens(F.interpolate(as_nchw(tokens, kind.grid), grid, mode="bilinear"))
        return -F.cosine_similarity(tokens.float(), target, dim=-1)

    return term


@loss_term.register
def _lpips(loss: Lpips, spec: Spec, device: torch.device) -> Term:
    if min(spec.image.shape[1:]) < _SMALLEST_FOR_LPIPS:
        raise InputError(f"LPIPS needs sides of {_SMALLEST_FOR_LPIPS} pixels, not {spec.image}")
    network = lpips_network(loss.backbone).to(device)
    return lambda x, batch: network(as_rgb(x), as_rgb(batch.x))
