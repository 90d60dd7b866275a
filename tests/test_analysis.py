import math

import pytest
import torch
from PIL import Image as Pillow
from runs import run
from support import example_inputs, randomised

import archspec
from archspec_runtime.analysis.features import features, high_frequency_share


def wave(rows, cols):
    """With this many periods down and across a 16x32 grid."""
    phase = rows * torch.arange(16)[:, None] / 16 + cols * torch.arange(32) / 32
    return torch.cos(2 * math.pi * phase)[None, None]


@pytest.mark.parametrize(
    ("planes", "share"),
    [
        (wave(0, 0), 0),
        (wave(0, 13), 0),  # at 0.575
        (wave(0, 14), 1),  # at 0.619
        (wave(5, 10), 1),  # at 0.625, though only 0.44 along each side
        (wave(1, 1) + 2 * wave(7, 0), 0.8),
        (torch.cat([3 * wave(1, 1), wave(7, 0)], dim=1), 0.1),
    ],
)
def test_the_share_of_high_frequencies(planes, share):
    assert high_frequency_share(planes).item() == pytest.approx(share, abs=1e-6)


def test_features_by_name_are_grids_without_their_prefix():
    model = randomised(archspec.build("pixelu_tiny", context_tokens=3))
    z, t, y = example_inputs(model.spec)
    found = features(
        model, ["embed", "body.middle", "body.middle[1]", "body.up[0].stage[0].fuse"], z, t, y
    )
    assert torch.equal(found["embed"][:, :, 2, 5], model.embed(z)[:, 2 * 8 + 5])
    assert torch.equal(found["body.middle"], found["body.middle[1]"])
    assert [tuple(x.shape[1:]) for x in found.values()] == [
        (96, 8, 8),
        (96, 4, 4),
        (96, 4, 4),
        (96, 8, 8),
    ]


def test_the_three_figures(cli):
    run(steps=3)
    for figure in ("trajectory", "tsne", "spectrum"):
        status, out, err = cli("analyze", figure, "run", "--n=8", f"--out={figure}.png")
        assert status == 0 and Pillow.open(f"{figure}.png").getextrema()[0] == (0, 255), err
    assert out.count("%") == 3 and "body.middle[0]" in out
    assert "`embed`?" in cli("analyze", "tsne", "run", "--node=embd", "--out=a.png")[2]
