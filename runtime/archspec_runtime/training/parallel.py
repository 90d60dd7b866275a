"""One model on many ranks: whole on each (DDP), or in shards (FSDP2). Its keys stay the same."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from archspec import Spec
from archspec_runtime.ranks import Ranks


def distributed(model: nn.Module, spec: Spec, ranks: Ranks) -> nn.Module:
    """What to call in place of `model`. It averages gradients over the ranks."""
    if ranks.size == 1:
        return model
    if spec.train.parallel == "ddp":
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    for block in spec.graph.blocks:
        fully_shard(model.get_submodule(block.key), mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


@contextmanager
def accumulating(model: nn.Module, is_last: bool) -> Iterator[None]:
    """DDP exchanges gradients for a step's last part only. FSDP does for each, to stay small."""
    is_held = isinstance(model, nn.parallel.DistributedDataParallel) and not is_last
    with model.no_sync() if is_held else nullcontext():  # type: ignore[operator]
        yield


def whole(tensor: Any) -> Tensor:
    """Gather a sharded tensor. Every rank must ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def placed_like(value: Tensor, target: Any) -> Tensor:
    """A copy of a whole tensor, on the device of `target` and cut as that is."""
    value = value.to(target.device, copy=True)
    if not hasattr(target, "placements") or value.shape != target.shape:
        return value
    return distribute_tensor(value, target.device_mesh, target.placements, src_data_rank=None)
