"""Real training runs, judged by a classifier that was fitted on the real images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from captions import CAPTIONS, captions_of, shapes
from support import FASHION, TINY, in_long_run
lazy from sklearn.linear_model import LogisticRegression

import archspec
from archspec_runtime import load_model, sample, train
from archspec_runtime.data.batches import as_floats
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.shards import to_pixels

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:lbfgs failed")]


def share_in_their_class(name, solver_steps=10, **recipe):
    """Of 200 samples at the spec's own guidance. They must also differ within each class."""
    model = load_model(train(name, train=recipe, sample={"steps": solver_steps}))
    data, shape = open_data(model.spec.train.data), archspec.Image(1, 32, 32)
    real = np.stack([data.pixels(index, shape).ravel() for index in range(min(len(data), 10_000))])
    judge = LogisticRegression(max_iter=100).fit(real / 255, data.labels[: len(real)])
    labels = torch.arange(200) % 10
    drawn = to_pixels(sample(model, labels, seed=0)).mean(-1).reshape(200, -1)
    spread = drawn.reshape(20, 10, -1).std(0).mean()
    assert spread > 0.5 * np.mean([real[data.labels[: len(real)] == c].std(0) for c in range(10)])
    return judge.score(drawn / 255, labels)


def test_the_demo_draws_each_digit():
    assert share_in_their_class("pixelu_tiny") >= 0.9


@pytest.mark.long
def test_pmf_draws_each_digit_in_one_step():
    """So short a run varies much with rounding: compiled, its digits have had less spread."""
    assert share_in_their_class("pmf_tiny", 1, compile=False) >= 0.9


@pytest.mark.long
@pytest.mark.parametrize("name", sorted({*TINY} - {"pmf_tiny", "minit2i_tiny"}))
def test_each_family_learns_clothes(name):
    """Chance is 0.1."""
    least = 0.8 if name == "pixelu_tiny" else 0.6
    steps = 800 if name in ("ddpm_unet_tiny", "dit_tiny", "hdit_tiny") else 1500  # these are quick
    assert share_in_their_class(name, data=FASHION, steps=steps) >= least


SMALL = """[jit_tiny, lib/text]
params: {depths: [2], patch: 8, text_tokens: 12}
train: {compile: false}"""


@pytest.mark.parametrize(
    "extends",
    [pytest.param(SMALL, id="small"), *in_long_run(["[pixelu_tiny, lib/text]", "minit2i_tiny"])],
)
def test_samples_follow_their_captions(write, extends):
    """In colour, shape and side, with the default encoder. Chance is 1 in 16."""
    model = load_model(train(write(f"extends: {extends}"), train={"data": shapes(count=640)}))
    prompts = 6 * CAPTIONS
    found = captions_of(to_pixels(sample(model, inputs={"text": prompts}, seed=0)))
    assert np.mean(np.array(found) == prompts) >= 0.9


def unseen_clothes():
    data, shape = open_data(str(FASHION)).held_out, archspec.Image(3, 32, 32)
    return as_floats(torch.tensor(np.stack([data.pixels(index, shape) for index in range(64)])))


def rms(difference):
    """In grey levels."""
    return 127.5 * difference.square().mean().sqrt()


@pytest.mark.long
def test_enlarged_images_shrink_back_to_their_input(write):
    spec, x = write("extends: [pixelu_tiny, lib/super_resolution]"), unseen_clothes()
    low = F.avg_pool2d(x, 4)
    found = sample(load_model(train(spec, train={"data": FASHION})), inputs={"low": low}, seed=0)
    blurred = F.interpolate(low, 32, mode="bicubic")
    assert rms(F.avg_pool2d(found, 4) - low) < 6 and rms(found - x) < rms(blurred - x)


@pytest.mark.long
def test_inpainting_keeps_the_known_pixels_and_fills_the_rest(write):
    spec, x = write("extends: [pixelu_tiny, lib/inpainting]"), unseen_clothes()
    mask, hole = torch.ones(64, 1, 32, 32), (..., slice(8, 24), slice(16, 32))
    mask[hole] = 0
    model = load_model(train(spec, train={"data": FASHION}))
    found = sample(model, inputs={"known": torch.cat([x, mask], 1)}, seed=0)
    assert torch.equal(found * mask, x * mask)
    assert rms((found - x)[hole]) < 0.9 * rms((x.mean(0) - x)[hole])  # nearer than the mean image
