"""`test_kernels.py` runs these in a process of their own, with Triton's interpreter switched on."""

import pytest
import torch
from support import assert_same_attention, example_inputs, randomised

import archspec
from archspec.nn import kernels
from archspec.nn.attention import sparse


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
