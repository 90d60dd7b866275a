"""A file that was cut short or half copied is made again or named, and never read as whole."""

import json
import shutil
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image as Pillow
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from small_runs import column, photos, run, state
from support import GOLDEN, MICRO, randomised

import archspec
from archspec_runtime import load_model, save_model, score
from archspec_runtime.data import hashes
from archspec_runtime.data.sources import open_data
from archspec_runtime.scoring.scorer import Scorer
from archspec_runtime.store.checkpoints import checkpoints


def cut(path, kept=0.5):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: int(kept * len(content))])


def blanked(path, kept=0.5):
    """As a copy that set the file's size first, and then stopped."""
    size = Path(path).stat().st_size
    cut(path, kept)
    Path(path).write_bytes(Path(path).read_bytes().ljust(size, b"\0"))


DAMAGE = pytest.mark.parametrize("damage", [cut, blanked])


@pytest.mark.parametrize("kept", [0.7, 0.999])
@pytest.mark.parametrize("is_released", [False, True])
def test_a_model_file_that_ends_in_zeros(is_released, kept):
    save_model(randomised(archspec.build("pixelu_tiny", **MICRO)), "m.safetensors")
    if is_released:  # which has no checksum
        shutil.copy(GOLDEN / "format1" / "model.safetensors", "m.safetensors")
    blanked("m.safetensors", kept)
    with pytest.raises(archspec.InputError, match=r"m\.safetensors is damaged"):
        load_model("m.safetensors")


def test_one_changed_bit_of_a_model_file():
    save_model(archspec.build("pixelu_tiny", **MICRO), "m.safetensors")
    content = bytearray(Path("m.safetensors").read_bytes())
    content[-9000] ^= 1
    Path("m.safetensors").write_bytes(content)
    with pytest.raises(archspec.InputError, match="is damaged"):
        load_model("m.safetensors")


def test_a_file_without_a_checksum_may_end_in_a_layer_that_starts_at_zero(write):
    text = (
        "extends: jit_tiny\nnodes: {zero: {op: jit_head, in: [body, cond], patch: 4, channels: 3}}"
    )
    save_model(archspec.build(write(text + "\noutputs: {prediction: zero}")), "m.safetensors")
    with safe_open("m.safetensors", "pt") as file:
        header = json.loads(file.metadata()["archspec"])
    header.pop("checksums", None)
    save_file(load_file("m.safetensors"), "old.safetensors", {"archspec": json.dumps(header)})
    assert not any(Path("old.safetensors").read_bytes()[-1000:])
    assert not load_model("old.safetensors").zero.out.weight.any()


@pytest.mark.slow
def test_a_run_resumes_from_before_a_checkpoint_that_ends_in_zeros(capsys):
    run("whole"), run(steps=8, checkpoint_every=4)
    blanked(newest := checkpoints(Path("run"))[-1], 0.95)
    run()
    assert f"{newest} is damaged" in capsys.readouterr().err
    torch.testing.assert_close(state("run"), state("whole"), rtol=0, atol=0)


def write_tar(path, count=100):
    with tarfile.open(path, "w") as archive:
        for index in range(count):
            Pillow.new("L", (4, 4), index).save(stream := BytesIO(), "PNG")
            member = tarfile.TarInfo(f"{index}.png")
            member.size = stream.tell()
            archive.addfile(member, BytesIO(stream.getvalue()))


@pytest.mark.parametrize("kept", [0.2, 0.5, 0.85])
@pytest.mark.parametrize("count", [100, 319])
def test_a_tar_that_ends_in_zeros(cli, kept, count):
    write_tar("data.tar", count)
    blanked("data.tar", kept)
    status, _, err = cli("pack", "data.tar", "--out=packed", "--size=4", "--skip-unreadable")
    assert status == 1 and "data.tar: cannot read" in err and not Path("packed").exists()


def test_two_tars_in_one_file_are_not_read_as_the_first(cli):
    write_tar("data.tar")
    Path("data.tar").write_bytes(2 * Path("data.tar").read_bytes())
    assert "data.tar: cannot read" in cli("pack", "data.tar", "--out=packed", "--size=4")[2]


@pytest.mark.parametrize("record", [512, 10240])
@pytest.mark.parametrize("count", [1, 9, 10, 100])
def test_a_whole_tar_may_have_records_of_either_usual_size(cli, monkeypatch, record, count):
    with monkeypatch.context() as patch:
        patch.setattr(tarfile, "RECORDSIZE", record)
        write_tar("data.tar", count)
    assert cli("pack", "data.tar", "--out=packed", "--size=4")[0] == 0
    assert len(open_data("packed")) == count


@pytest.mark.parametrize("name", ["train-images.npy", "train-labels.npy"])
def test_a_packed_set_that_ends_in_zeros(cli, name):
    cli("pack", photos("photos", "abc"), "--out=packed", "--size=8")
    open_data("packed")
    blanked(f"packed/{name}", 0.95)
    with pytest.raises(archspec.InputError, match=f"{name} is damaged"):
        open_data("packed")


def test_an_array_that_ends_in_zeros():
    np.save("images.npy", np.full((20, 8, 8), 7, np.uint8))
    blanked("images.npy")
    with pytest.raises(archspec.InputError, match=r"images\.npy ends in zeros"):
        open_data("images.npy")


def test_labels_that_end_in_zeros():
    np.save("images.npy", np.full((400, 8, 8), 7, np.uint8))
    np.save("labels.npy", np.sort(np.arange(400) % 4)[::-1])
    assert len(open_data("images.npy").class_names) == 4
    np.save("labels.npy", np.arange(400) % 4)
    blanked("labels.npy")
    with pytest.raises(archspec.InputError, match=r"labels\.npy ends in zeros"):
        open_data("images.npy")


@DAMAGE
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_picture(damage, suffix):
    Path("data").mkdir()
    for seed in range(20):  # whether a decoder notices depends on the bytes
        noise = np.random.default_rng(seed).normal(128, 50, (64, 64)).clip(0, 255)
        Pillow.fromarray(noise.astype(np.uint8)).save(f"data/a.{suffix}")
        damage(f"data/a.{suffix}")
        with pytest.raises(archspec.InputError, match=f"a.{suffix}: cannot read"):
            open_data("data").pixels(0, archspec.Image(3, 8, 8))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_whole_picture_may_be_padded_with_zeros(suffix):
    Path("data").mkdir()
    Pillow.new("L", (8, 8), 90).save(path := Path(f"data/a.{suffix}"))
    path.write_bytes(path.read_bytes() + bytes(4000))
    assert open_data("data").pixels(0, archspec.Image(1, 8, 8)).mean() == 90


@DAMAGE
def test_a_teacher(damage, teacher_file, scoring):
    damage(shutil.copy(teacher_file, "teacher.safetensors"))
    with pytest.raises(archspec.InputError, match=r"teacher\.safetensors"):
        score(
            "digits",
            "digits",
            score={"dinov2_weights": "teacher.safetensors"}
            | {k: scoring[k] for k in ("metrics", "dinov2")},
        )


@pytest.mark.slow
@DAMAGE
def test_shards_statistics_and_hashes_are_made_again(damage, scoring, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(hashes, "_SETTLED_NS", 0)
    run(steps=1, data=photos("photos", "ab", each=6))
    expected = score("run", score=scoring)
    Path("run/scores.jsonl").unlink()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Scorer, "__call__", lambda *_: sys.exit(75))
        score("run", score=scoring)
    kept = [*Path("run").glob(".shards*/*.npy"), *Path("cache").glob("*/*/*")]
    assert {path.suffix for path in kept} >= {".npy", ".npz", ""}
    for path in kept:
        damage(path)
    assert score("run", score=scoring) == expected


@pytest.mark.slow
@DAMAGE
@pytest.mark.parametrize("name", ["record.json", "metrics.jsonl", "spec.yaml", "loss.png"])
def test_a_run_carries_on(damage, name):
    run("whole"), run(steps=4)
    damage(f"run/{name}")
    run()
    torch.testing.assert_close(state("run"), state("whole"), rtol=0, atol=0)
    assert column("run")[-8:] == column("whole")[-8:]
    assert json.loads(Path("run/record.json").read_text())[-1]["from_step"] == 4
