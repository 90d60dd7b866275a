"""Training with text, images and vectors as conditions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from captions import CAPTIONS, shapes, write_encoder
from conditioned import VECTOR, batch_of, trained
from small_runs import column, state

from archspec import InputError
from archspec_runtime import load_model, sample
from archspec_runtime.studies.entries import DatasetCache


@pytest.mark.slow
def test_a_run_with_text_resumes_and_encodes_each_caption_once(spec, encoded, capsys):
    checked = spec("lib/text", text_tokens=5)
    for out, steps in ("whole", 6), ("resumed", 3), ("resumed", 6):
        trained(checked, shapes(), out, steps=steps)
    torch.testing.assert_close(state("resumed"), state("whole"), rtol=0, atol=0)
    assert sum(encoded) == 8  # the sixth word, which is cut, is all that doubles them
    assert "16 of the 16 captions are cut to 5 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("changed", ["the column for `text`", "text encoder 1"])
def test_a_run_depends_on_its_captions_and_its_encoder(spec, encoder, changed):
    checked = spec("lib/text", text_encoder=shutil.copytree(encoder["text_encoder"], "own"))
    trained(checked, shapes(), steps=1)
    if "column" in changed:
        shapes(text=lambda n: CAPTIONS[n or 1])
    else:
        write_encoder("own", seed=1)
    with pytest.raises(InputError, match=changed):
        trained(checked, "shapes", steps=2)


def test_a_model_refuses_another_encoder_in_its_folder(model, encoder):
    model("lib/text", text_encoder=shutil.copytree(encoder["text_encoder"], "own"))
    write_encoder("own", seed=1)
    with pytest.raises(InputError, match="own is not the encoder"):
        load_model("m.safetensors")


@pytest.mark.slow
def test_init_gives_each_condition_its_own_weights(model, spec):
    source = model("lib/mean_flow")
    frozen = ["time_span", "time_guidance"]
    run = trained(spec("lib/text, lib/mean_flow"), shapes(), init="m.safetensors", freeze=frozen)
    for name in frozen:
        pair = (each.get_submodule(name).state_dict() for each in (source, load_model(run)))
        torch.testing.assert_close(*pair)


@pytest.mark.parametrize("role", ["train.val_data", "score.reference"])
def test_a_study_goes_stale_with_the_captions_that_it_scores_on(spec, role):
    checked = spec(
        "lib/text", **{"train.data": shapes(), role: shapes("other"), "train.val_every": 0}
    )
    before = DatasetCache().of(checked)[1]
    assert not DatasetCache().of(checked)[1].changed_since(before)
    shapes("other", text=lambda n: CAPTIONS[n or 1])
    assert DatasetCache().of(checked)[1].changed_since(before)


def test_a_vector_may_be_missing_but_not_a_part_of_it(spec):
    def data(second):
        poses = np.array([[1, 2], second], np.float32)
        np.savez("poses.npz", images=np.zeros((2, 8, 8, 3), np.uint8), pose=poses)
        return "poses.npz"

    posed = spec("lib/tiny", VECTOR, train={"label_dropout": 0})
    found = batch_of(posed, data([np.nan, np.nan]), range(2)).conditions["pose"]
    assert sorted(found.tolist()) == [[0, 0], [1, 2]]
    with pytest.raises(InputError, match="row 1 of `pose` has a number that is missing"):
        trained(posed, data([3, np.nan]))
    assert not Path("run").exists()


def test_each_visit_draws_one_of_an_images_captions(spec):
    data = shapes(count=1, text=lambda n: ["red", "a blue circle"])
    batch = batch_of(spec("lib/text", train={"label_dropout": 0}), data, range(40))
    assert batch.conditions["text"][..., -1].sum(1).unique().tolist() == [1, 3]


def test_missing_captions_are_counted_and_none_at_all_are_refused(spec, capsys):
    trained(spec("lib/text"), shapes(text=lambda n: ["red", None, "rot", "red"][n % 4]))
    said = capsys.readouterr().err
    assert "4 of the 16 captions are empty" in said and "4 of the 16 captions hold char" in said
    with pytest.raises(InputError, match="`text` is empty"):
        trained(spec("lib/text"), shapes(text=lambda n: ""), "other")


@pytest.mark.slow
def test_packed_data_trains_to_the_same_losses(cli, spec):
    checked = spec("lib/text", VECTOR)
    assert cli("pack", shapes(pose=lambda n: [n, 1.5]), "--out=packed", "--size=8")[0] == 0
    assert column(trained(checked, "packed", "a")) == column(trained(checked, "shapes", "b"))


@pytest.mark.parametrize(
    ("library", "changes", "message"),
    [
        ("lib/paired", {}, "needs a column `source` of images"),
        ("lib/text", {"text_column": "title"}, "column `title` of text.*\n.*it has `text`"),
        ("lib/text", {"text_encoder": "./nowhere"}, "cannot load the text encoder ./nowhere"),
        ("lib/text", {"text_width": 9}, "--set text_width=8"),
        ("lib/text", {"more": VECTOR}, "`pose` in shapes has 3"),
        ("lib/text", {"train": {"val_data": "digits"}}, "and digits has none"),
    ],
)
def test_a_run_that_lacks_an_input_writes_nothing(spec, library, changes, message):
    with pytest.raises(InputError, match=message):
        trained(spec(library, **changes), shapes(pose=lambda n: [1, 2, 3]))
    assert not Path("run").exists()


def test_an_encoders_own_code_is_never_run(model, encoder):
    folder = Path(shutil.copytree(encoder["text_encoder"], "own"))
    (folder / "theirs.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "theirs.Config", "AutoModel": "theirs.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "theirs", "auto_map": classes}))
    model("lib/text", text_encoder="own")
    with pytest.raises(InputError, match="cannot load the text encoder"):
        sample(load_model("m.safetensors"), inputs={"text": ["red"]})
    assert not Path("ran").exists()
