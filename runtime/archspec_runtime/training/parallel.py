"""One model on many ranks: whole on each (DDP), or in shards (FSDP2). Its keys stay the same."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from archspec import Spec
from archspec_runtime.system.ranks import Ranks

_SHARED = "_shared"  # which no node can be called


def distributed(model: nn.Module, spec: Spec, ranks: Ranks, precision: str = "fp32") -> nn.Module:
    """What to call in place of `model`. It averages gradients over the ranks."""
    if ranks.size == 1:
        return model
    ranks.check_gpus_connect()
    if spec.train.parallel == "ddp":
        return _replicated(model)
    return _sharded(model, spec, ranks, precision)


def _replicated(model: nn.Module) -> nn.Module:
    # The compiler would cut a block at each bucket of gradients, so that exchanges can begin
    # early. Blocks are compiled one by one, so they already do.
    torch._dynamo.config.optimize_ddp = False
    # Our own layers never change a buffer. A plugin's may, and those follow the first rank's.
    constants = [
        key
        for path, layer in model.named_modules()
        if type(layer).__module__.startswith("archspec.nn.")
        for key, _ in layer.named_buffers(path, recurse=False)
    ]
    ddp = nn.parallel.DistributedDataParallel
    ddp._set_params_and_buffers_to_ignore_for_model(model, constants)
    return ddp(model, gradient_as_bucket_view=True)


def _sharded(model: nn.Module, spec: Spec, ranks: Ranks, precision: str) -> nn.Module:
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    blocks = [model.get_submodule(block.key) for block in spec.graph.blocks]
    # A weight belongs to one unit. One that a block shares with anything outside it goes to the
    # model's own unit, which stays gathered from the forward pass to the end of the backward pass.
    uses = _uses(model)
    shared = {p: None for block in blocks for p, count in _uses(block).items() if count < uses[p]}
    policy = MixedPrecisionPolicy() if precision == "fp32" else _in_bf16(model)
    for block in blocks:
        if any(param not in shared for param in block.parameters()):
            fully_shard(block, mesh=mesh, mp_policy=policy, ignored_params=set(shared))
    model.add_module(_SHARED, nn.ParameterList(shared))  # FSDP does not look into other units
    fully_shard(model, mesh=mesh, mp_policy=policy)
    delattr(model, _SHARED)
    return model


def _in_bf16(model: nn.Module) -> MixedPrecisionPolicy:
    """Gather in bf16 just what autocast would round anyway, so the step is that of one device.

    Gains, biases, tables and inputs such as t stay float32. So does a shared weight, whose
    gradient is a sum over its uses.
    """
    uses = _uses(model)
    products = (layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    rounded = {layer.weight for layer in products if uses[layer.weight] == 1}  # type: ignore[index]
    return MixedPrecisionPolicy(
        param_dtype=torch.bfloat16,
        reduce_dtype=torch.float32,
        cast_forward_inputs=False,
        param_dtype_override_fn=lambda param: None if param in rounded else param.dtype,
    )


def _uses(module: nn.Module) -> Counter[nn.Parameter]:
    return Counter(param for _, param in module.named_parameters(remove_duplicate=False))


@contextmanager
def accumulating(model: nn.Module, is_last: bool) -> Iterator[None]:
    """DDP exchanges gradients after the last micro-batch. FSDP does after each, to stay small."""
    is_held = isinstance(model, nn.parallel.DistributedDataParallel) and not is_last
    with model.no_sync() if is_held else nullcontext():  # type: ignore[operator]
        yield


def full_tensor(tensor: Any) -> Tensor:
    """Gather a sharded tensor. Every rank must ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def placed_like(value: Tensor, target: Any) -> Tensor:
    """A copy of a whole tensor, on the device of `target` and cut as that is."""
    value = value.to(target.device, copy=True)
    if not hasattr(target, "placements") or value.shape != target.shape:
        return value
    return distribute_tensor(value, target.device_mesh, target.placements, src_data_rank=None)
