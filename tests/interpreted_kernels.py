"""`test_kernels.py` runs these in a process of their own, with Triton's interpreter switched on."""

import pytest
import torch
from support import assert_same_attention, assert_same_heads, example_inputs, randomised

import archspec
from archspec.nn.attention import Attend, sparse
from archspec.nn.linear import Linear
from archspec.nn.norms import RMSNorm, rms_norm
from archspec.nn.pointwise import ACTIVATIONS, glu, modulate
from archspec_runtime.system.kernels import activation, residual_stream
from archspec_runtime.system.kernels import heads as head_kernels
from archspec_runtime.system.kernels import sparse as kernels
from archspec_runtime.system.kernels.activation import activate
from archspec_runtime.system.kernels.fusion import fuse
from archspec_runtime.system.kernels.launching import Tiling
from archspec_runtime.system.kernels.noise import normal_noise
from archspec_runtime.system.sparse_attention import attend_with


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("tokens", "width", "count"), [(64, 16, 32), (35, 20, 17), (9, 3, 1)])
@pytest.mark.parametrize("is_shared", [False, True], ids=["keys for each head", "shared keys"])
def test_the_kernel_is_its_plain_twin(dtype, tokens, width, count, is_shared):
    assert_same_attention(kernels.sparse, "cpu", dtype, tokens, width, count, is_shared)


@pytest.mark.parametrize("attention", ["sparse", "neighbourhood"])
@pytest.mark.parametrize("backend", [None, "aot_eager"], ids=["eager", "traced"])
def test_a_model_is_the_same_with_it(attention, backend):
    model = randomised(archspec.build("pixsgr_tiny", image_size=16, fine_attention=attention))
    inputs, weights = example_inputs(model.spec), [*model.body.parameters()]

    def both_ways(call):
        x = call(*inputs)
        return x, torch.autograd.grad(x.square().mean(), weights)

    expected = both_ways(model)
    attend_with(model, kernels.sparse)
    assert sum(getattr(layer, "attend", None) is kernels.sparse for layer in model.modules()) == 2
    call = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    torch.testing.assert_close(both_ways(call), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("leading", [(2, 3), ()], ids=["keys for each head", "shared keys"])
def test_beside_a_prefix(leading):
    generator = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 2, 3, 14, 8, generator=generator).requires_grad_()
    keys = torch.rand(*leading, 9, 9, generator=generator).argsort()[..., :4]

    def both_ways(attend):
        mixed, logits = attend(q[:, :, 5:], k, v, keys)
        return mixed, logits, torch.autograd.grad(mixed.square().sum(), (q, k, v))

    torch.testing.assert_close(both_ways(kernels.sparse), both_ways(sparse), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(64, 3, (5, 5), 2), (20, 2, (3, 7), 0), (4, 1, (1, 1), 0)])
def test_the_head_kernel_is_its_plain_twin(dtype, sizes):
    assert_same_heads("cpu", dtype, *sizes)


@pytest.mark.parametrize("name", ["jit_tiny", "pixsgr_tiny"])
def test_a_model_is_the_same_with_the_head_kernel(name):
    model = randomised(archspec.build(name, image_size=16))
    inputs, weights = example_inputs(model.spec), [*model.body.parameters()]

    def both_ways():
        x = model(*inputs)
        return x, torch.autograd.grad(x.square().mean(), weights)

    expected = both_ways()
    head_kernels.use_head_kernels(model)
    assert any("split" in vars(layer) for layer in model.modules())
    torch.testing.assert_close(both_ways(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("other", [{"kv_heads": 1}, {"qk_norm": "none"}, {"rope": "none"}])
def test_the_head_kernel_leaves_other_heads_alone(other):
    layer = Attend(16, heads=2, grid=(2, 2), **{"qk_norm": "rms", "rope": "axial"} | other)
    head_kernels.use_head_kernels(layer)
    assert "split" not in vars(layer)


def assert_the_same_when_fused(model, inputs, expected_calls):
    """Each gradient on its own scale, so that a small one such as a bias's cannot hide."""
    weights, calls = [p for p in model.parameters() if p.requires_grad], set()

    def backend(module, examples):
        fuse(module)
        for node in module.graph.nodes:
            if node.target in (activate, head_kernels.heads, residual_stream.step):
                calls.add(node.target.__name__ + " with bias" * (node.args[1] is not None))
        return torch._dynamo.lookup_backend("aot_eager")(module, examples)

    def both_ways(call):
        x = call(*inputs)
        return x, *torch.autograd.grad(x.sin().sum(), weights, materialize_grads=True)

    expected = both_ways(model)
    head_kernels.use_head_kernels(model)
    torch.compiler.reset()
    found = both_ways(torch.compile(model, backend=backend, fullgraph=True))
    assert calls >= set(expected_calls) and bool(calls) == bool(expected_calls)
    for ours, plain in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, plain, atol=2e-4 * plain.abs().max().item() + 1e-6, rtol=0)


ALL = "step with bias", "activate with bias", "heads with bias"
JIT = {"image_size": 12, "patch": 4, "width": 40, "heads": 2, "depths": [2]}


@pytest.mark.parametrize(
    ("name", "changes", "calls"),
    [
        ("jit_tiny", JIT, ALL),
        ("jit_tiny", JIT | {"edit": {"norm2": {"op": "layer_norm", "affine": True}}}, ALL),
        ("jit_tiny", JIT | {"edit": {"attn": {"shared": True}}}, ALL),
        *((name, {"image_size": 8}, ALL[:2]) for name in ("dit_tiny", "uvit_tiny")),
    ],
)
def test_a_model_is_the_same_when_fused(name, changes, calls, monkeypatch):
    monkeypatch.setattr(Linear, "forward", torch.nn.Linear.forward)  # a CPU adds the bias apart
    model = randomised(archspec.build(name, **changes))
    assert_the_same_when_fused(model, example_inputs(model.spec), calls)


class Mine(torch.nn.Module):
    """A plugin's layer, with whatever `body` makes of these parts."""

    def __init__(self, body, width):
        super().__init__()
        self.body, self.norm = body, RMSNorm(width)
        self.a, self.b = torch.nn.Linear(width, width), torch.nn.Linear(width, width)

    def forward(self, x):
        return self.body(self, self.a(x), self.b(x))


def read_before_the_norm(m, a, b):
    y = a + a[:, :1] * b
    return y.cos() * m.norm(y) + y


BODIES = {
    **{kind: lambda m, a, b, kind=kind: glu(a, kind) * glu(b, kind) for kind in ACTIVATIONS},
    **{f"plain {kind}": lambda m, a, b, f=f: f(a) * b for kind, f in ACTIVATIONS.items()},
    "a branch that is read twice": lambda m, a, b: m.norm(a + b) * b,
    "a branch that is also x": lambda m, a, b: m.norm(a + a) * b,
    "read before the norm": read_before_the_norm,
    "two norms": lambda m, a, b: m.norm(y := a + b) * m.norm(y).cos(),
    "for each token": lambda m, a, b: modulate(m.norm(a + a * b), b, b.cos()),
    "by keyword": lambda m, a, b: modulate(m.norm(a), shift=b[:, 0], scale=b[:, 1]),
    "modulated by itself": lambda m, a, b: modulate(m.norm(y := a + b), y[:, 0], y[:, 1]),
    "an unused norm": lambda m, a, b: (y := a + a[:, :1] * b) + m.norm(y).detach(),
}


@pytest.mark.parametrize("name", BODIES)
def test_any_layer_is_the_same_when_fused(name, monkeypatch):
    """With small tiles, so that each program loops and the last is cut short."""
    for module in (residual_stream, activation):
        monkeypatch.setattr(module, "TILING", Tiling(values=32, programs=4))
    call = "activate with bias" if name.removeprefix("plain ") in ACTIVATIONS else "step"
    call += " with bias" * (name in ("two norms", "an unused norm"))
    assert_the_same_when_fused(randomised(Mine(BODIES[name], 12)), [torch.randn(2, 7, 12)], [call])


def partly_without_gradients(m, a, b):
    with torch.no_grad():
        c = m.b(a)
    return m.norm(a + c) * b


@pytest.mark.parametrize(
    "body",
    [
        lambda m, a, b: m.norm(y := a + b) * b.mul_(2) + y,
        lambda m, a, b: glu(a, activation="silu") * rms_norm(b, None, eps=0.1)[..., :6],
        partly_without_gradients,
    ],
    ids=["a change in place", "keywords", "no_grad"],
)
def test_what_the_passes_cannot_follow_is_left_alone(body):
    assert_the_same_when_fused(randomised(Mine(body, 12)), [torch.randn(2, 7, 12)], [])


def test_the_noise_starts_as_torchs_does_on_a_gpu():
    """Those are the first values of `torch.randn` on any CUDA device, for the seed 0."""
    found = torch.full((2, 1800), torch.nan)
    normal_noise[2, 1](found, torch.tensor([0, -3]), 1800, 256, 256)
    expected = torch.tensor([-0.9247, -0.4253, -2.6438])
    torch.testing.assert_close(found[0, :3], expected, atol=1e-4, rtol=0)
    assert found.unique().numel() > 3590 and abs(found.std() - 1) < 0.05
