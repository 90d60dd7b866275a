"""PixNerd against a plain model that keeps each patch's pixels together, as its authors do."""

import torch
import torch.nn.functional as F
from support import example_inputs, randomised

import archspec

PATCH, ROWS, COLS, HEADS, PIXEL = 4, 2, 3, 2, 8


def plain_pixnerd(weights, z, t, y):
    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(name, x):
        return F.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], 1e-6)

    def rope(x):
        """Our channel j pairs with j + width / 2, and the pairs go by row and then by column."""
        rates = 10000 ** -(torch.arange(x.shape[-1] // 4) / (x.shape[-1] // 4))
        places = torch.cartesian_prod(torch.linspace(0, 16, ROWS), torch.linspace(0, 16, COLS))
        turned = torch.complex(*x.chunk(2, -1)) * (1j * places[:, :, None] * rates).exp().flatten(1)
        return torch.cat([turned.real, turned.imag], -1)

    angles = t[:, None] * 10 ** -(torch.arange(128) / 128)
    time = linear(
        "time.fc2", F.silu(linear("time.fc1", torch.cat([angles.cos(), angles.sin()], 1)))
    )
    cond = F.silu(time + weights["label.weight"][y])[:, None]
    pixels = F.unfold(z, PATCH, stride=PATCH).unflatten(1, (3, -1)).permute(0, 3, 2, 1)  # B N p² C
    x = linear("embed.widen", pixels.flatten(2))
    for at in ("body.stage.0", "body.stage.1"):
        shift1, scale1, gate1, shift2, scale2, gate2 = linear(f"{at}.mod", cond).chunk(6, -1)
        qkv = linear(f"{at}.attn.qkv", norm(f"{at}.norm1", x) * (1 + scale1) + shift1)
        q, k, v = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = rope(norm(f"{at}.attn.mix.q_norm", q)), rope(norm(f"{at}.attn.mix.k_norm", k))
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + gate1 * linear(f"{at}.attn.out", mixed)
        a, b = linear(f"{at}.ffn.up", norm(f"{at}.norm2", x) * (1 + scale2) + shift2).chunk(2, -1)
        x = x + gate2 * linear(f"{at}.ffn.down", F.silu(a) * b)
    s = F.silu(time[:, None] + x)

    v, u = torch.cartesian_prod(*[torch.linspace(0, 1, PATCH)] * 2).T[:, :, None]
    a, b = torch.cartesian_prod(*[torch.linspace(0, 8, 8)] * 2).T
    code = (torch.pi * a * u).cos() * (torch.pi * b * v).cos() / (1 + a * b)
    x = linear("head.lift", torch.cat([pixels, code.expand(*pixels.shape[:2], -1, -1)], -1))
    for at in ("head.stage.0", "head.stage.1"):
        a, b = linear(f"{at}.weights", s).chunk(2, -1)
        a, b = a.unflatten(-1, (PIXEL, 2 * PIXEL)), b.unflatten(-1, (2 * PIXEL, PIXEL))
        a, b = (matrix / matrix.norm(dim=-2, keepdim=True) for matrix in (a, b))
        x = x + F.silu(norm(f"{at}.norm", x) @ a) @ b
    out = linear("head.out", norm("head.normed", x))
    return F.fold(out.permute(0, 3, 2, 1).flatten(1, 2), z.shape[2:], PATCH, stride=PATCH)


def test_it_is_the_plain_model():
    sizes = {"image_size": [PATCH * ROWS, PATCH * COLS], "patch": PATCH, "depths": [2, 2]}
    model = archspec.build("pixnerd_tiny", **sizes, width=32, heads=HEADS, pixel_width=PIXEL)
    inputs = example_inputs(model.spec)
    assert not model(*inputs).any()
    expected = plain_pixnerd(randomised(model).state_dict(), *inputs)
    torch.testing.assert_close(model(*inputs), expected)
