import json
import math

import pytest
import torch
from PIL import Image as Pillow
from small_runs import run
from support import MICRO, MICRO_FLAGS, example_inputs, randomised

import archspec
from archspec_runtime.analysis import bench
from archspec_runtime.analysis.features import features, high_frequency_share
from archspec_runtime.diffusion.conditions import LABEL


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
        model,
        ["embed", "body.middle", "body.middle[1]", "body.up[0].stage[0].fuse"],
        z,
        t,
        {LABEL: y},
    )
    assert torch.equal(found["embed"][:, :, 2, 5], model.embed(z)[:, 2 * 8 + 5])
    assert torch.equal(found["body.middle"], found["body.middle[1]"])
    assert [tuple(x.shape[1:]) for x in found.values()] == [
        (96, 8, 8),
        (96, 4, 4),
        (96, 4, 4),
        (96, 8, 8),
    ]


@pytest.mark.slow
def test_the_three_figures(cli):
    run(steps=3)
    for figure in ("trajectory", "tsne", "spectrum"):
        status, out, err = cli("analyze", figure, "run", "--n=8", f"--out={figure}.png")
        assert status == 0 and Pillow.open(f"{figure}.png").getextrema()[0] == (0, 255), err
    assert out.count("%") == 3 and "body.middle[0]" in out
    assert "`embed`?" in cli("analyze", "tsne", "run", "--node=embd", "--out=a.png")[2]


def test_bench_turns_times_into_rates(cli, monkeypatch):
    monkeypatch.setattr(bench, "_seconds", lambda task, *_: task() is None or 0.5)
    options = *MICRO_FLAGS, "--set=train.compile=false", "--batch-size=4"
    found = json.loads(cli("bench", "pixelu_tiny", *options, "--json")[1])
    macs = archspec.load("pixelu_tiny", **MICRO).graph.cost.macs
    assert found["training_images_per_second"] == 8 and found["peak_bytes"] > 10**8
    assert found["training_share"] == pytest.approx(3 * 4 * macs / 1024**3)
    assert found["sampling_images_per_second"] == pytest.approx(8 * 2 / 30)
    assert "8.0 images/s" in cli("bench", "pixelu_tiny", *options)[1]
