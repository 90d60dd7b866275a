"""`test_kernels.py` runs these in a process of their own, with Triton's interpreter switched on."""

import pytest
import torch
from support import assert_same_attention, assert_same_heads, example_inputs, randomised

import archspec
from archspec.nn import head_kernels, kernels
from archspec.nn.attention import Attend, sparse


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
    kernels.use_kernels(model)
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
