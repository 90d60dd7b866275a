"""Classes keep their meaning across data sets and models, whatever they are called."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from small_runs import column, photos, run
from support import MICRO, randomised

import archspec
from archspec_runtime import load_model, sample, save_model, train

STILL = {"steps": 1, "lr": 1e-30}  # a run that keeps the weights that it starts from


def saved(names, classes=None):
    model = randomised(archspec.build("pixelu_tiny", **MICRO, classes=classes or len(names)))
    model.class_names = names
    save_model(model, "m.safetensors")
    return model.label.weight


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theirs", "ours", "rows"),
    [
        (("cat", "dog", "fox"), ("ant", "bee", "cat", "dog"), [None, None, 0, 1, 3]),
        (("cat", "dog", "fox"), ("ant", "cat", "dog"), [None, 0, 1, 3]),
        (("cat", "dog", "fox"), ("fox",), [2, 3]),
        (("cafe\u0301", "dog"), ("bee", "caf\xe9"), [None, 0, 2]),
        (("crane", "crane"), ("crane", "dog"), [None, None, 2]),
        ((), ("ant", "bee", "cat"), [0, 1, 2, 3]),
        ((), ("ant", "bee"), [None, None, 3]),
    ],
)
def test_a_fine_tuned_model_takes_labels_by_name(theirs, ours, rows):
    table = saved(theirs, classes=len(theirs) or 3)
    found = load_model(run(data=photos("photos", ours), init="m.safetensors", **STILL)).label.weight
    new = load_model(run("new", data="photos", **STILL)).label.weight
    expected = [new[label] if row is None else table[row] for label, row in enumerate(rows)]
    torch.testing.assert_close(found, torch.stack(expected))


def test_new_classes_cannot_be_frozen():
    saved(("cat", "dog"))
    with pytest.raises(archspec.InputError, match="no weights that fit label"):
        run(data=photos("photos", ["ant", "cat"]), init="m.safetensors", freeze="label")


@pytest.mark.slow
def test_two_classes_with_one_name_stay_two(cli):
    rng, losses = np.random.default_rng(0), []
    images, labels = rng.integers(256, size=(12, 8, 8), dtype=np.uint8), np.arange(12) % 3
    for last in ("crane", "machine"):
        splits = {"x_train": images, "y_train": labels, "x_val": images, "y_val": labels}
        np.savez(f"{last}.npz", **splits, class_names=["crane", "dog", last])
        losses.append(column(run(last, data=f"{last}.npz", val_every=1), "val_loss"))
    assert losses[0] == losses[1]
    status, _, err = cli("sample", "crane", "--class=crane", "--out=s.png")
    assert status == 1 and "by its number: 0 or 2" in err


def test_a_number_stays_a_number_beside_a_name():
    saved(("1", "2", "cat"))
    model = load_model("m.safetensors")
    assert torch.equal(*(sample(model, y, seed=0, steps=1) for y in ([1, "cat"], [1, 2])))


def test_names_that_are_not_utf_8(cli):
    names = [os.fsdecode(name.encode("latin-1")) for name in ("caf\xe8", "caf\xe9")]
    photos("photos/train", names), photos("photos/val", names)
    assert load_model(run(steps=1, data="photos")).class_names == ("caf\\xe8", "caf\\xe9")
    cli("sample", "run", f"--class={names[1]}", "--n=1", "--steps=1", "--out=s.npz")
    assert np.load("s.npz")["arr_1"].tolist() == [1]
    assert cli("pack", "photos", "--out=packed", "--size=8")[0] == 0


@pytest.mark.parametrize("field", ["data", "out", "spec"])
def test_paths_that_are_not_utf_8_work_or_are_refused_before_the_first_step(cli, after_step, field):
    paths = {"data": "photos", "out": "run", "spec": "mine"} | {field: os.fsdecode(b"caf\xe9")}
    Path(f"{paths['spec']}.yaml").write_text(f"extends: pixelu_tiny\nparams: {MICRO}")
    steps = []
    after_step(1, steps.append)
    try:
        recipe = {"data": photos(paths["data"], "ab"), "steps": 1}
        train(f"{paths['spec']}.yaml", paths["out"], train=recipe, sample={"steps": 1})
    except archspec.InputError as error:
        assert not steps and "UTF-8" in str(error)
    else:
        assert load_model(paths["out"]).spec.train.data == paths["data"]
