"""Each pattern of attention against dense attention under a mask, or against a plain loop."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from archspec.nn import Attend, AttendKeys, AttendNeighbours, AttendWindows, ChildKeys, attention
from archspec_runtime.system.sparse_attention import sparse_via_dense

GRID, HEADS = (4, 8), 2
SHAPE = {"heads": HEADS, "grid": GRID}
PLACES = list(itertools.product(*map(range, GRID)))


def qkv(prefix=0, kv_heads=HEADS):
    shape = 3, prefix + 32, 8 * (HEADS + 2 * kv_heads)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def masked(x, allowed, heads=HEADS):
    """Any tokens before the grid's see all, and are seen by all."""
    x, prefix = x.unflatten(-1, (-1, 8)).transpose(1, 2), x.shape[1] - len(PLACES)
    q, (k, v) = x[:, :heads], x[:, heads:].chunk(2, dim=1)
    mask = torch.tensor([[allowed(query, key) for key in PLACES] for query in PLACES])
    mask = F.pad(mask, (prefix, 0, prefix, 0), value=True)
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2).flatten(2)


def assert_same_both_ways(ours, theirs, *inputs):
    torch.testing.assert_close(ours, theirs)
    weights = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, weights) for y in (ours, theirs)))


@pytest.mark.parametrize("kv_heads", [1, 2, 3])
def test_heads_share_keys_and_values_in_runs(kv_heads):
    x = torch.randn(3, 34, 8 * (6 + 2 * kv_heads), requires_grad=True)
    layer = Attend(48, heads=6, kv_heads=kv_heads, grid=GRID, prefix=2)
    assert_same_both_ways(layer(x), masked(x, lambda q, k: True, heads=6), x)


@pytest.mark.parametrize("prefix", [0, 3])
def test_sparse_attention_over_all_keys_is_dense_attention(prefix):
    options = {**SHAPE, "prefix": prefix, "qk_norm": "rms", "rope": "axial"}
    sparse, dense, x = AttendKeys(16, top_k=32, **options), Attend(16, **options), qkv(prefix)
    sparse.q_norm, sparse.k_norm = dense.q_norm, dense.k_norm
    keys = torch.rand(3, HEADS, 32, 32).argsort()
    assert_same_both_ways(sparse(x, keys), dense(x), x, *dense.parameters())


@pytest.mark.parametrize("prefix", [0, 3])
def test_a_sparse_block_hands_on_its_keys_best_first_and_uses_the_first_ones(prefix):
    x, keys = qkv(prefix), torch.rand(3, HEADS, 32, 32).argsort()
    _, ranked = AttendKeys(16, top_k=12, rank=True, prefix=prefix, **SHAPE)(x, keys)
    _, scores = Attend(16, scores=True, prefix=prefix, **SHAPE)(x)
    for at in itertools.product(range(3), range(HEADS), range(32)):
        assert ranked[at].tolist() == sorted(keys[at][:12].tolist(), key=lambda k: -scores[at][k])


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", [2, 4])
@pytest.mark.parametrize(("prefix", "kv_heads"), [(0, 2), (3, 2), (3, 1)])
def test_windows(window, shifted, prefix, kv_heads):
    def tile(place):
        return [(side - shifted * window // 2) // window for side in place]

    x = qkv(prefix, kv_heads)
    layer = AttendWindows(16, window, shifted, prefix=prefix, kv_heads=kv_heads, **SHAPE)
    assert_same_both_ways(layer(x), masked(x, lambda q, k: tile(q) == tile(k)), x)
    with torch.no_grad():  # the fused kernel
        torch.testing.assert_close(layer(x), masked(x, lambda q, k: tile(q) == tile(k)))


@pytest.mark.parametrize(("prefix", "kv_heads"), [(0, 2), (3, 2), (3, 1)])
def test_neighbourhoods_keep_their_size_at_the_edges(prefix, kv_heads):
    def is_near(query, key):
        centres = [min(max(at, 1), side - 2) for at, side in zip(query, GRID, strict=True)]
        return all(abs(a - b) <= 1 for a, b in zip(centres, key, strict=True))

    x = qkv(prefix, kv_heads)
    layer = AttendNeighbours(16, side=3, prefix=prefix, kv_heads=kv_heads, **SHAPE)
    assert_same_both_ways(layer(x), masked(x, is_near), x)


@pytest.mark.parametrize(
    ("whole", "single"), [(4, 0), (0, 16), (3, 4)], ids=["all", "one", "hybrid"]
)
def test_child_keys_follow_the_rule(whole, single):
    scores = torch.randn(2, HEADS, 32, 32)
    found = ChildKeys(GRID, whole, single)(scores)
    for image, head, row, col in itertools.product(range(2), range(HEADS), range(8), range(16)):
        own = scores[image, head, row // 2 * 8 + col // 2].tolist()
        best = sorted(PLACES, key=lambda place: -own[PLACES.index(place)])
        keys = [(2 * r + a, 2 * c + b) for r, c in best[:whole] for a in (0, 1) for b in (0, 1)]
        keys += [(2 * r + row % 2, 2 * c + col % 2) for r, c in best[whole : whole + single]]
        assert sorted(found[image, head, row * 16 + col].tolist()) == sorted(
            r * 16 + c for r, c in keys
        )


def test_scores_leave_out_the_prefix():
    x = torch.randn(1, 35, 48)
    _, scores = Attend(16, prefix=3, scores=True, **SHAPE)(x)
    torch.testing.assert_close(scores, Attend(16, scores=True, **SHAPE)(x[:, 3:])[1])


def test_rope_over_a_span():
    angles = Attend(16, rope="axial", rope_span=16, **SHAPE).rope.cos.view(*GRID, 4)
    torch.testing.assert_close(angles[:, 0, 0], torch.linspace(0, 16, 4).cos())
    torch.testing.assert_close(angles[0, :, 3], (torch.linspace(0, 16, 8) / 100).cos())


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_cosine_logits_with_frequencies_for_each_head(kv_heads):
    """On a grid that is not square, after a prefix, and with heads that share their keys."""
    layer = Attend(
        32, scores=True, prefix=1, qk_norm="cosine", rope="per_head", kv_heads=kv_heads, **SHAPE
    )
    layer.q_norm.scale.data, x = torch.tensor([3.0, 7.0]), torch.randn(1, 33, 32 + 32 * kv_heads)
    heads = F.normalize(x[0, 1:].view(32, -1, 16), dim=-1)
    centres = torch.tensor([[(row - 1.5) / 4, (col - 3.5) / 4] for row, col in PLACES])
    for head, scale in enumerate([3, 7]):
        own = head % kv_heads
        rates = torch.pi * 10 ** ((torch.arange(2) * kv_heads + own) / (2 * kv_heads))
        turns = torch.exp(1j * centres[:, :, None] * rates).flatten(1)
        q, k = heads[:, head], heads[:, HEADS + own]
        a, b = (torch.complex(y[:, :4], y[:, 4:8]) * turns for y in (q, k))
        cosines = (a @ b.conj().T).real + q[:, 8:] @ k[:, 8:].T
        torch.testing.assert_close(layer(x)[1][0, head], scale * cosines)


@pytest.mark.parametrize("prefix", [0, 3])
@pytest.mark.parametrize("leading", [(3, HEADS), ()], ids=["keys for each head", "shared keys"])
def test_both_methods_of_sparse_attention_agree(prefix, leading):
    x, keys = torch.randn(3, 3, HEADS, prefix + 32, 8), torch.rand(*leading, 32, 32).argsort()
    x.requires_grad_()
    ways = sparse_via_dense, attention.sparse
    found = (torch.cat(way(x[0, :, :, prefix:], *x[1:], keys[..., :5]), -1) for way in ways)
    assert_same_both_ways(*found, x)
