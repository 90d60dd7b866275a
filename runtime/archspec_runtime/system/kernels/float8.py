"""The large products of a block in float8, through torchao."""

import torch.nn.functional as F
from torch import Tensor, fx
from torchao.float8 import Float8LinearConfig
from torchao.float8.float8_linear import matmul_with_hp_or_float8_args
from torchao.float8.float8_training_tensor import LinearMMConfig, ScaledMMConfig

_CONFIG = Float8LinearConfig()  # one scale for each tensor
_PRODUCTS = LinearMMConfig(ScaledMMConfig(use_fast_accum=True), ScaledMMConfig(), ScaledMMConfig())
_MULTIPLE = 16  # of every size, for the GPU


def use_float8(module: fx.GraphModule) -> None:
    """In the traced graph, a layer's weight already has the zeros that align its width."""
    for node in module.graph.find_nodes(op="call_function", target=F.linear):
        if len(node.args) < 2:
            continue
        result, weight = (n.meta["example_value"] for n in (node, node.args[1]))
        if result.ndim == 3 and not any(size % _MULTIPLE for size in weight.shape):
            node.target = linear
    module.recompile()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = x.bfloat16().flatten(0, 1)
    padded = F.pad(rows, (0, 0, 0, -len(rows) % _MULTIPLE))
    product = matmul_with_hp_or_float8_args.apply(padded, weight.T, _PRODUCTS, _CONFIG)
    product = product[: len(rows)].unflatten(0, x.shape[:2])
    return product if bias is None else product + bias.to(product.dtype)
