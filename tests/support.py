"""What several test files share."""

import os
import pkgutil
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import settings
from typer.main import get_command

import archspec.nn
from archspec.cli import app
from archspec.graph.ir import Edge, Graph
from archspec.graph.op import Formula
from archspec.graph.types import Label, Scalar, Text
from archspec.nn.attention import Attend, sparse

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"
FASHION = Path("/usr/share/datasets/fashion-mnist")
TEACHER = "vit_small_patch14_reg4_dinov2.lvd142m"
TINY = [path.stem for path in sorted((ROOT / "specs").glob("*_tiny.yaml"))]

# pixelu_tiny, small enough to train for a few steps in a fraction of a second.
MICRO = {"image_size": 8, "patch": 2, "width": 16, "heads": 2, "depths": [1, 1, 1], "bottleneck": 8}
MICRO_FLAGS = [f"--set={name}={value}" for name, value in MICRO.items()]

# The start of a hand-written spec: 8x8 images of 3 channels, as a 4x4 grid of width 12.
HEADER = """\
inputs: {z: {type: image, size: 8, channels: 3}, t: time, y: {type: label, classes: 4}}
outputs: {prediction: image}
"""


def randomised(model, seed=0):
    """Zero-initialised layers would make any two models agree."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for param in model.parameters():
            scale = param[0].numel() ** -0.5 if param.ndim > 1 else 0.3
            param.copy_(scale * torch.randn(param.shape, generator=generator))
    return model


def example_inputs(spec, count=2, seed=0):
    """One tensor for each declared input, in order."""
    generator = torch.Generator().manual_seed(seed)

    def drawn(kind):
        if isinstance(kind, Label):
            return torch.randint(kind.classes + 1, (count,), generator=generator)
        if isinstance(kind, Scalar):
            return torch.rand(count, generator=generator)
        values = torch.randn(count, *kind.shape, generator=generator)
        if isinstance(kind, Text):
            values[..., -1] = values[..., -1] > -0.5
        return values

    return tuple(map(drawn, spec.graph.inputs.values()))


def _layer(call):
    positional = [value for key, value in call.arguments.items() if isinstance(key, int)]
    named = {key: value for key, value in call.arguments.items() if isinstance(key, str)}
    return pkgutil.resolve_name(call.target)(*positional, **named)


def interpret(graph, module, inputs):
    """Run a graph node by node, with only the weights of `module`, and check each edge's shape."""
    values = {
        Edge((), n, kind): x for (n, kind), x in zip(graph.inputs.items(), inputs, strict=False)
    }
    for node in graph.nodes:
        arguments = {port: values[edge] for port, edge in node.inputs.items()}
        if isinstance(node.callee, Graph):
            is_idle = node.block is None and all(
                op.changes_nothing() for _, op in node.primitives()
            )
            built = None if is_idle else module.get_submodule(node.key)
            inner = interpret(node.callee, built, arguments.values())
            result = tuple(inner.values())
        elif node.callee.changes_nothing():
            assert node.key not in dict(module.named_modules() if module else ()), node.path
            result = next(iter(arguments.values()))
        elif isinstance(call := node.callee.emit(**node.input_types), Formula):
            names = {"torch": torch, "F": F, **vars(archspec.nn), **arguments}
            result = eval(call.template.format(**{port: port for port in arguments}), names)
        else:
            layer, built = _layer(call).train(module.training), module.get_submodule(node.key)
            layer.load_state_dict(built.state_dict())
            assert repr(layer) == repr(built), node.path  # which shows a rate of dropout
            result = layer(*arguments.values())
        tensors = result if isinstance(result, tuple) else (result,)
        for edge, tensor in zip(node.edges, tensors, strict=True):
            assert tensor.shape[1:] == edge.type.shape, node.path
            values[edge] = tensor
    return {name: values[edge] for name, edge in graph.outputs.items()}


def flags(section, fields):
    return [f"--set={section}.{name}={value}" for name, value in fields.items()]


def assert_same_attention(attend, device, dtype, tokens, width, count, is_shared):
    """`attend` against the plain `sparse` in float32 on the CPU, forward and backward."""
    generator = torch.Generator().manual_seed(0)
    *qkv, d_mixed = torch.randn(4, 2, 3, tokens, width, generator=generator).to(dtype)
    keys = torch.rand(2, 3, tokens, tokens, generator=generator).argsort()[..., :count]

    def both_ways(attend, device, dtype):
        inputs = [x.to(device, dtype, copy=True).requires_grad_() for x in qkv]
        mixed, logits = attend(*inputs, (keys[0, 0] if is_shared else keys).to(device))
        gradients = torch.autograd.grad(mixed, inputs, d_mixed.to(mixed))
        return [x.float().cpu() for x in (mixed, logits, *gradients)]

    found, expected = both_ways(attend, device, dtype), both_ways(sparse, "cpu", torch.float32)
    within = 1e-4 if dtype == torch.float32 else 3e-2
    torch.testing.assert_close(found, expected, atol=within, rtol=within)


def assert_same_heads(device, dtype, width, heads, grid, prefix):
    """The kernel for q and k against the plain layer in float32 on the CPU, both ways."""
    from archspec_runtime.system.kernels import heads as head_kernels

    options = {"heads": heads, "grid": grid, "prefix": prefix, "qk_norm": "rms", "rope": "axial"}
    layer, generator = randomised(Attend(heads * width, **options)), torch.Generator()
    shape = 2, 3, prefix + grid[0] * grid[1], 3 * heads * width
    qkv, d_parts = torch.randn(shape, generator=generator.manual_seed(1)).to(dtype)

    def both_ways(split, device, dtype):
        inputs = qkv.to(device, dtype, copy=True).requires_grad_(), *layer.to(device).parameters()
        parts = torch.cat([x.transpose(1, 2).flatten(2) for x in split(layer, inputs[0])], dim=-1)
        gradients = torch.autograd.grad(parts, inputs, d_parts.to(parts))
        return [x.float().cpu() for x in (parts, *gradients)]

    expected = both_ways(Attend.split, "cpu", torch.float32)
    found = both_ways(head_kernels.split, device, dtype)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=max(1e-4, torch.finfo(dtype).eps))


def parse_command(arguments):
    """Raise if the command line would not take these, without running it."""
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context(command.name, list(arguments))


class RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


def save_old(content, path):
    """In the format from before torch 1.6, which published weights still have."""
    with warnings.catch_warnings(action="ignore"):
        torch.save(content, path, _use_new_zipfile_serialization=False)


def example_conditions(spec, count=2):
    """Labels, noise and `inputs`, as `sample` takes them."""
    values = dict(zip(spec.graph.inputs, example_inputs(spec, count), strict=True))
    texts = {
        name: values[name] for name, kind in spec.graph.inputs.items() if isinstance(kind, Text)
    }
    return values["y"], values["z"], {n: (x[..., :-1], x[..., -1]) for n, x in texts.items()}


def in_long_run(values):
    """As parameters of a test that only `make test-long` runs."""
    return [pytest.param(value, marks=[pytest.mark.slow, pytest.mark.long]) for value in values]


def fuzzed(examples):
    """Hypothesis's settings. `make test-long` tries this many examples, and others a third."""
    return settings(max_examples=examples if "FUZZ_IN_FULL" in os.environ else examples // 3)
