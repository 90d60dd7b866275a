"""One model on many ranks: whole on each (DDP), or in shards (FSDP2). Its keys stay the same."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from archspec import Spec
from archspec_runtime.system.ranks import Ranks

_SHARED = "_shared"  # which no node can be called


def distributed(model: nn.Module, spec: Spec, ranks: Ranks) -> nn.Module:
    """What to call in place of `model`. It averages gradients over the ranks."""
    if ranks.size == 1:
        return model
    if spec.train.parallel == "ddp":
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    blocks = [model.get_submodule(block.key) for block in spec.graph.blocks]
    # A weight belongs to one unit. One that a block shares with anything outside it goes to the
    # model's own unit, which stays gathered from the forward pass to the end of the backward pass.
    uses = _uses(model)
    shared = {p: None for block in blocks for p, count in _uses(block).items() if count < uses[p]}
    for block in blocks:
        if any(param not in shared for param in block.parameters()):
            fully_shard(block, mesh=mesh, ignored_params=set(shared))
    model.add_module(_SHARED, nn.ParameterList(shared))  # FSDP does not look into other units
    fully_shard(model, mesh=mesh)
    delattr(model, _SHARED)
    return model


def _uses(module: nn.Module) -> Counter[nn.Parameter]:
    return Counter(param for _, param in module.named_parameters(remove_duplicate=False))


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
