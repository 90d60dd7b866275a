"""The layers that the plain models share, as functions of their weights.

Tokens are (batch, prefix + rows * columns, width), and `grid` is (rows, columns). A condition is
(batch, 1, width), or has a row for each token. Nothing here comes from archspec.
"""

import torch
import torch.nn.functional as F


class Weights:
    """A state dict by its dotted names: `w.stage[0].out.bias` is "stage.0.out.bias"."""

    def __init__(self, tensors, path=""):
        self._tensors, self._path = tensors, path

    def __getitem__(self, name):
        path = f"{self._path}{name}"
        return self._tensors[path] if path in self._tensors else Weights(self._tensors, f"{path}.")

    __getattr__ = __getitem__


def linear(w, x, bias=True):
    return F.linear(x, w.weight, w.bias if bias else None)


def conv3(w, image, bias=True, stride=1):
    return F.conv2d(image, w.weight, w.bias if bias else None, stride, padding=1)


def rms_norm(w, x):
    return w.weight * x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def layer_norm(x, w=None):
    x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-6).sqrt()
    return x if w is None else w.weight * x + w.bias


def modulate(x, shift, scale):
    return x * (1 + scale) + shift


def mlp(w, x, activation):
    return linear(w.down, activation(linear(w.up, x)))


def swiglu(w, x, bias=True):
    a, b = linear(w.up, x, bias).chunk(2, -1)
    return linear(w.down, F.silu(a) * b, bias)


def grid_of(image, patch=1):
    return image.shape[2] // patch, image.shape[3] // patch


def to_tokens(image):
    return image.flatten(2).mT


def to_image(x, grid):
    return x.mT.unflatten(2, grid)


def split_prefix(x, grid):
    count = grid[0] * grid[1]
    return x[:, :-count], x[:, -count:]


def patchify(image, patch):
    """Each token is ordered (row, column, channel)."""
    cut = image.unfold(2, patch, patch).unfold(3, patch, patch)  # B C rows columns p p
    return cut.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)


def unpatchify(x, patch, grid):
    by_channel = x.unflatten(-1, (patch * patch, -1)).mT.flatten(2)
    return F.pixel_shuffle(to_image(by_channel, grid), patch)


def unshuffle(image):
    """Pixel-unshuffle by 2, with the channels as the weights have them: (row, column, channel)."""
    return to_image(patchify(image, 2), grid_of(image, 2))


def shuffle(image):
    return unpatchify(to_tokens(image), 2, grid_of(image))


def on_grid(layer, x, grid):
    """Run a layer for images on the tokens. The prefix bypasses it. Gives the new grid too."""
    prefix, x = split_prefix(x, grid)
    image = layer(to_image(x, grid))
    x = to_tokens(image)
    return torch.cat([prefix, x], 1) if prefix.numel() else x, grid_of(image)


def frequencies(count, period=10000):
    return period ** -(torch.arange(count, dtype=torch.float64) / count)


def places(grid):
    """Each token's row and its column, both (tokens, 1)."""
    index = torch.arange(grid[0] * grid[1])[:, None]
    return index // grid[1], index % grid[1]


def sincos(grid, width):
    row, column = (place * frequencies(width // 4) for place in places(grid))
    return torch.cat([column.sin(), column.cos(), row.sin(), row.cos()], -1)


def sinusoid(t, width, period=10000):
    angles = t[:, None, None] * frequencies(width // 2, period)
    return torch.cat([angles.cos(), angles.sin()], -1)


def embed_time(w, t, period=10000):
    return linear(w.fc2, F.silu(linear(w.fc1, sinusoid(t, 256, period))))


def embed_label(w, y):
    return w.weight[y][:, None]


def turn(pairs, angles):
    """Turn (..., tokens, pairs, 2) by (tokens of the grid, pairs). The prefix is not turned."""
    angles = F.pad(angles, (0, 0, pairs.shape[-3] - len(angles), 0))
    (a, b), cos, sin = pairs.unbind(-1), angles.cos(), angles.sin()
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


def stored_pairs(x):
    """The weights pair channel j with j + width / 2. The row's pairs come before the column's."""
    return torch.stack(x.chunk(2, -1), -1)


def jit_rope(x, grid):
    """Half of the pairs turn by row, and then half by column, in whole numbers."""
    row, column = (place * frequencies(x.shape[-1] // 4) for place in places(grid))
    return turn(stored_pairs(x), torch.cat([row, column], -1))


def attention(w, x, heads, grid=None, rope=None, qkv_bias=True, allowed=None):
    """Gives the logits too: -inf where `allowed` is false. RoPE brings the norm of q and k."""
    q, k, v = linear(w.qkv, x, qkv_bias).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if rope:
        q, k = rope(rms_norm(w.mix.q_norm, q), grid), rope(rms_norm(w.mix.k_norm, k), grid)
    logits = q @ k.mT / q.shape[-1] ** 0.5
    if allowed is not None:
        logits = logits.masked_fill(~allowed, -torch.inf)
    return linear(w.out, (logits.softmax(-1) @ v).transpose(1, 2).flatten(2)), logits


def jit_block(w, x, cond, heads, grid, rope=jit_rope, bias=True, allowed=None):
    """`cond` has had its SiLU. Gives the attention's logits too."""
    shift1, scale1, gate1, shift2, scale2, gate2 = linear(w.mod, cond).chunk(6, -1)
    normed = modulate(rms_norm(w.norm1, x), shift1, scale1)
    mixed, logits = attention(w.attn, normed, heads, grid, rope, bias, allowed)
    x = x + gate1 * mixed
    return x + gate2 * swiglu(w.ffn, modulate(rms_norm(w.norm2, x), shift2, scale2), bias), logits


def jit_embed(w, z, patch):
    x = linear(w.widen, linear(w.narrow, patchify(z, patch), bias=False))
    return x + sincos(grid_of(z, patch), x.shape[-1])


def jit_head(w, x, cond, patch, grid):
    x = modulate(rms_norm(w.norm, split_prefix(x, grid)[1]), *linear(w.mod, cond).chunk(2, -1))
    return unpatchify(linear(w.out, x), patch, grid)


def with_context(w, x, label):
    return torch.cat([label + w.offsets, x], 1)


def repa(w, x, grid, projector):
    """On the block's own grid. It is the loss that resizes this to the teacher's."""
    x = split_prefix(x, grid)[1]
    if projector == "conv":
        return to_tokens(conv3(w.out, to_image(x, grid)))
    if projector == "mlp":
        x = F.silu(linear(w.fc2, F.silu(linear(w.fc1, x))))
    return linear(w.out, x)
