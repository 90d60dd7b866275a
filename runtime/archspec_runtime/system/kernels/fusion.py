"""Passes over the traced graph of a module, which put our kernels in the place of plain calls.

They go by the calls and their shapes. So an edited model, a new family and a plugin's op gain
wherever they have the same pattern, and all else is left to Inductor.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from archspec.nn.norms import layer_norm, rms_norm
from archspec.nn.pointwise import glu, modulate
from archspec_runtime.system.kernels import residual_stream
from archspec_runtime.system.kernels.activation import activate
from archspec_runtime.system.kernels.heads import heads

torch.compiler.allow_in_graph([glu, layer_norm, modulate, rms_norm])  # each is traced as one node


def fuse(module: fx.GraphModule) -> None:
    """For the backward pass. A change in place or of mode makes the order matter."""
    values = [value for value in map(_value, module.graph.nodes) if isinstance(value, Tensor)]
    switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if switches or not torch.is_grad_enabled() or any(value._version for value in values):
        return
    for run in (_fuse_norm, _fuse_gate, _fuse_activation, _fuse_bias_grad):
        for node in list(module.graph.nodes):
            if node.op == "call_function" and node.users and _is_plain_call(node):
                run(node)
    module.recompile()


def _fuse_norm(norm: fx.Node) -> None:
    """With the modulation after it, and the addition before it."""
    if norm.target not in (rms_norm, layer_norm) or not _is_stream(norm):
        return
    y, *settings = norm.args
    assert isinstance(y, fx.Node)
    if norm.target is rms_norm:
        settings.insert(1, None)
    last, modulation, reader = norm, None, next(iter(norm.users))
    is_modulated = reader.target is modulate and not reader.kwargs and reader.args[0] is norm
    if is_modulated and len(norm.users) == 1:
        vector = _shape(y)[::2]
        if all(_shape(part) == vector for part in reader.args[1:]):
            last, modulation = reader, reader.args[1:]
    later = [user for user in y.users if user > last]
    residual = _residual(y) if len(later) == len(y.users) - 1 else None
    branch, x, gate = residual or (None, y, None)
    options = (*settings, norm.target is layer_norm), modulation
    new_y, normed = _results(last, 2, residual_stream.step, branch, None, x, gate, *options)
    with norm.graph.inserting_after(normed):
        _replace(last, norm.graph.call_method("to", (normed, _value(last).dtype)))
    new_y.meta = y.meta
    for user in later:  # so that the kernel adds their gradient to the norm's
        user.replace_input_with(y, new_y)
    _remove(last)


def _fuse_gate(add: fx.Node) -> None:
    if _is_stream(add) and (residual := _residual(add)) and residual[2]:
        branch, x, gate = residual
        _replace(add, _results(add, 1, residual_stream.step, branch, None, x, gate)[0])
        _remove(add)


def _fuse_activation(node: fx.Node) -> None:
    """Only a bias before it makes that worth a kernel."""
    kinds: dict[Any, str] = {F.silu: "silu", F.relu: "relu", F.gelu: "gelu"}
    if node.target is glu:
        kind = str(node.args[1])
    elif node.target in kinds and len(node.args) == 1:
        kind = "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else kinds[node.target]
    else:
        return
    if _has_bias(node.args[0]) and len(_shape(node)) == 3:
        node.args, node.kwargs = (node.args[0], None, kind, node.target is glu), {}
        node.target = activate


def _fuse_bias_grad(node: fx.Node) -> None:
    """A kernel that writes the gradient of a linear layer's output also sums it, for the bias.

    Each of these kernels takes that output first, and the bias second.
    """
    linear: Any = node.args[0] if node.target in (activate, heads, residual_stream.step) else None
    if _has_bias(linear) and node.args.count(linear) == 1:
        node.update_arg(1, linear.args[2])
        with node.graph.inserting_before(linear):
            linear.update_arg(2, node.graph.call_method("detach", (linear.args[2],)))


def _is_plain_call(node: fx.Node) -> bool:
    """The passes read arguments by position."""
    return node.kwargs.keys() <= {"approximate", "inplace"}


def _has_bias(node: Any) -> bool:
    """Whether it is a linear layer with a bias to train and one reader."""
    if not isinstance(node, fx.Node) or node.target is not F.linear or len(node.users) > 1:
        return False
    bias = _value(node.args[2]) if len(node.args) == 3 else None
    return bias is not None and bias.ndim == 1 and bias.requires_grad


def _residual(add: fx.Node) -> tuple[Any, Any, Any] | None:
    """The branch, x and the gate of x + gate * branch, with a gate for each image, or none."""
    shape = _shape(add)
    if add.target is not operator.add or any(_shape(part) != shape for part in add.args):
        return None
    x: Any = add.args[0]
    term: Any = add.args[1]
    is_product = term.target is operator.mul and len(term.users) == 1
    if is_product and list(map(_shape, term.args)) == [(shape[0], 1, shape[2]), shape]:
        return term.args[1], x, term.args[0]
    return term, x, None


def _is_stream(node: fx.Node) -> bool:
    shape = _shape(node)
    return len(shape) == 3 and shape[2] <= residual_stream.WIDEST and _value(node).requires_grad


def _results(place: fx.Node, count: int, function: Callable[..., Any], *args: Any) -> list[fx.Node]:
    with place.graph.inserting_before(place):
        call = place.graph.call_function(function, args)
        return [place.graph.call_function(operator.getitem, (call, n)) for n in range(count)]


def _replace(old: fx.Node, new: fx.Node) -> None:
    old.replace_all_uses_with(new, propagate_meta=True)


def _remove(node: fx.Node) -> None:
    """With the calls that a kernel has taken over from it. Others may have side effects."""
    taken = operator.add, operator.mul, modulate, rms_norm, layer_norm
    if not node.users and node.target in taken:
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for earlier in inputs:
            _remove(earlier)


def _value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _shape(node: Any) -> tuple[int, ...]:
    return tuple(value.shape) if isinstance(value := _value(node), Tensor) else ()
