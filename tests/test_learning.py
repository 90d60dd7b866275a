"""Real training runs, judged by a classifier that was fitted on the real images."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import FASHION, TINY

import archspec
from archspec_runtime import load_model, sample, train
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.shards import to_pixels

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:lbfgs failed")]


def share_in_their_class(name, **recipe):
    """Of 200 samples at the spec's own guidance. They must also differ within each class."""
    model = load_model(train(name, train=recipe, sample={"steps": 10}))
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


@pytest.mark.parametrize("name", TINY)
def test_each_family_learns_clothes(name):
    """Chance is 0.1."""
    least = 0.8 if name == "pixelu_tiny" else 0.6
    assert share_in_their_class(name, data=FASHION, steps=1500) >= least
