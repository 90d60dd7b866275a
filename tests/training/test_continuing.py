"""A run that is carried on equals one that its spec gives, and loses nothing."""

import shutil
from pathlib import Path

import pytest
import torch
from small_runs import column, photos, run, state

import archspec
from archspec_runtime import load_model
from archspec_runtime.store.checkpoints import checkpoints

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("length", [{"steps": 12}, {"steps": 4}, {"epochs": 1, "steps": None}])
def test_a_cosine_keeps_its_length(length):
    before = column(run(schedule="cosine", steps=8))
    with pytest.raises(archspec.InputError, match=r"(?s)steps: 8 then.*another --out.*--init run"):
        run(schedule="cosine", **length)
    assert column("run") == before and archspec.load("run").train.steps == 8


@pytest.mark.slow
def test_without_a_named_folder_each_length_has_its_own():
    folders = [run(None, schedule="cosine", steps=steps) for steps in (8, 12, 8, 12)]
    assert folders[:2] == folders[2:] and len(column(folders[0])) == 8
    torch.testing.assert_close(state(folders[1]), state(run(schedule="cosine")), **EXACT)


@pytest.mark.slow
def test_a_cosine_that_has_not_begun_may_get_longer():
    run("whole", schedule="cosine"), run(schedule="cosine", steps=3), run(schedule="cosine")
    torch.testing.assert_close(state("run"), state("whole"), **EXACT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["checkpoints/best.safetensors", "checkpoints/step-7.keep", "best.safetensors"]
)
def test_a_renamed_checkpoint_is_resumed_from_and_kept(name):
    run("whole"), run(steps=7)
    content, log = (
        checkpoints(Path("run"))[0].rename(f"run/{name}").read_bytes(),
        column("run", "seconds"),
    )
    assert load_model("run").spec.train.steps == 7
    run(checkpoint_every=1, keep_checkpoints=1)
    assert column("run", "seconds")[:7] == log and Path("run", name).read_bytes() == content
    torch.testing.assert_close(state("run"), state("whole"), **EXACT)


@pytest.mark.slow
@pytest.mark.parametrize("other", [{"seed": 1}, {"data": "photos"}, {"steps": 20}])
def test_another_runs_checkpoint_in_the_folder_is_not_taken(other):
    (
        photos("photos", "0123456789"),
        run("whole"),
        run(steps=7),
        run("run/other", **{"steps": 9} | other),
    )
    shutil.copy(checkpoints(Path("run/other"))[0], "run/checkpoints/other.safetensors")
    assert load_model("run").spec.train.steps == 7
    torch.testing.assert_close(state(run()), state("whole"), **EXACT)


@pytest.mark.slow
def test_a_run_whose_checkpoints_were_taken_away_keeps_its_log():
    log = (run(steps=7) / "metrics.jsonl").read_text()
    checkpoints(Path("run"))[0].rename("best.safetensors")
    with pytest.raises(archspec.InputError, match="put one back"):
        run()
    Path("run/checkpoints").rmdir()
    assert len(column(run())) == 12 and Path("run/metrics-1.jsonl").read_text() == log
    assert [path.stem for path in Path("run/samples").iterdir()] == ["step-00000012"]


def test_a_validation_image_that_goes_bad_costs_no_step(after_step):
    photos("photos/train", "ab"), photos("photos/val", "a", each=1)
    after_step(3, lambda _: Path("photos/val/a/0.png").write_bytes(b"junk"))
    with pytest.raises(archspec.InputError, match=r"(?s)val/a/0\.png.*Saved step 5"):
        run(data="photos", val_every=5)
