"""Data as people have it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import (
    LAYOUTS,
    SHAPE,
    Example,
    parquet,
    png,
    write_files,
    write_tar,
    write_zip,
)
from PIL import Image as Pillow
from small_runs import photos, run, state
from support import MICRO_FLAGS
lazy import datasets

import archspec
from archspec.spec.recipe import Data
from archspec_runtime import load_model
from archspec_runtime.data import pictures
from archspec_runtime.data.sources import open_data

CLASSES = ["cat", "NA", "bullet_train", "test_tube", "n01440764", "a b", "caf\xe9", "x.y", "Dog"]
TEXTS = st.text("ab ,;\"'\n\xe9\U0001f600", max_size=6).map(str.strip) | st.sampled_from(
    ["NA", "007"]
)


@st.composite
def data_sets(draw):
    names = draw(st.lists(st.sampled_from(CLASSES), min_size=3, max_size=5, unique=True))
    rng, examples = np.random.default_rng(draw(st.integers(0, 99))), []
    for split in draw(st.sampled_from([["train"], ["train", "val"], ["train", "test"]])):
        for label in names:
            for _ in range(draw(st.integers(1, 3))):
                name = draw(st.sampled_from(["{}", "img_{:03d}", "cat.{}", "a b{}"])).format(
                    len(examples)
                )
                examples.append(Example(split, name, rng.bytes(108), label, draw(TEXTS)))
    return examples


def rows_of(data, keeps):
    labels = (
        data.labels.tolist() if "number" in keeps else [data.class_names[n] for n in data.labels]
    )
    return sorted(
        (
            data.pixels(n, SHAPE).tobytes(),
            label,
            data.others["text"].read(n) if "text" in keeps else "",
        )
        for n, label in enumerate(labels)
    )


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=12)
@given(examples=data_sets())
def test_every_layout_gives_the_same_images_labels_and_splits(name, examples):
    write, keeps = LAYOUTS[name]
    data = open_data(write(Path(tempfile.mkdtemp(dir=".")), examples))
    names = sorted({e.label for e in examples})
    expected = {}
    for e in examples:
        label = names.index(e.label) if "number" in keeps else e.label
        row = e.pixels, label, e.text if "text" in keeps else ""
        expected.setdefault("train" if e.split == "train" else "val", []).append(row)
    assert {split: rows_of(part, keeps) for split, part in data.splits.items()} == {
        split: sorted(rows) for split, rows in expected.items()
    }
    assert len(data.class_names) == len(names)


def grey(level):
    return png(np.full((6, 6, 3), level, np.uint8))


def levels(images):
    return [int(images.pixels(n, SHAPE)[0, 0, 0]) for n in range(len(images))]


def test_numbers_after_a_dot_are_part_of_a_name():
    files = {
        f"{name}.{n}.png": grey(10 * k + n)
        for k, name in enumerate(["cat", "dog"])
        for n in range(5)
    }
    assert levels(open_data(write_tar("a.tar", files)).images) == [*range(5), *range(10, 15)]


def test_kaggles_test_images_are_passed_over_and_named(cli):
    for split in ("train", "val", "test"):
        photos(f"root/Data/CLS-LOC/{split}", "ab")
    found = json.loads(cli("data", "root", "--json")[1])
    assert [split["classes"] for split in found["splits"].values()] == [[["a", 3], ["b", 3]]] * 2
    [left] = found["passed_over"].values()
    assert left["count"] == 6 and left["examples"][0] == "Data/CLS-LOC/test/a/0.png"


@pytest.mark.parametrize(
    ("folders", "classes", "counts"),
    [
        (["cat/train", "cat/val", "dog/train", "dog/val"], ("cat", "dog"), [6, 6]),
        (["cat", "dog", "val/cat"], ("cat", "dog"), [6, 3]),
        (["train", "test", "unlabeled"], (), [3, 3]),
        (["trainA", "trainB", "testA", "testB"], ("A", "B"), [6, 6]),
        (["train2017", "val2017", "test2017"], (), [3, 3]),
        (["bus", "car", "ship", "test", "train"], ("bus", "car", "ship", "test", "train"), [15]),
        (["bullet_train", "cat", "test_tube"], ("bullet_train", "cat", "test_tube"), [9]),
        (["train/a", "valid/a", "train_valid/a", "train_backup/a"], ("a",), [3, 3]),
        (["train2017", "val2017", "test2017", "unlabeled2017"], (), [3, 3]),
        (["set/training_set/a", "set/test_set/a", "set/single_prediction"], ("a",), [3, 3]),
        (["trainval", "test"], (), [3, 3]),
        (["train/train/a", "train/train/b", "train/val/a"], ("a", "b"), [6, 3]),
        (["bullet_train", "test_tube"], ("bullet_train", "test_tube"), [6]),
        (["images/train", "images/val", "masks/train", "masks/val"], (), [3, 3]),
        (["a/images", "a/masks", "b/images", "b/masks"], ("a", "b"), [6]),
        (["train_images", "train_masks"], (), [3]),
        (["mask", "no_mask"], ("mask", "no_mask"), [6]),
        (["train/a/images", "train/b/images"], ("a", "b"), [6]),
    ],
)
def test_what_folders_names_mean(folders, classes, counts):
    data = open_data(photos("data", folders))
    assert (data.class_names, list(map(len, data.splits.values()))) == (classes, counts)


@pytest.mark.parametrize("write", [write_files, write_zip])
@pytest.mark.parametrize("labels", [[2, 0, 1], None])
def test_stylegans_tool(write, labels):
    files = {f"0000{n // 2}/img0000000{n}.png": grey(n) for n in range(3)}
    listed = labels and list(zip(files, labels, strict=True))
    data = open_data(
        write(
            "data.zip" if write is write_zip else "data",
            files | {"dataset.json": json.dumps({"labels": listed})},
        )
    )
    assert levels(data.images) == [0, 1, 2] and data.labels.tolist() == (labels or [0, 0, 0])
    assert len(data.class_names) == len(labels or ())


def test_imagenets_own_download_is_a_tar_of_tars():
    names = "n01440764", "n01443537"
    inner = {
        f"{w}.tar": Path(write_tar(f"each/{w}.tar", {f"{w}_7.JPEG": grey(n)})).read_bytes()
        for n, w in enumerate(names)
    }
    for source in ("each", write_tar("ILSVRC2012_img_train.tar", inner)):
        data = open_data(source)
        assert (data.class_names, data.labels.tolist(), levels(data.images)) == (
            names,
            [0, 1],
            [0, 1],
        )


def test_numbered_archives_are_shards_or_are_asked_about():
    for number in range(2):
        write_tar(f"shards/{number:05d}.tar", {"a.png": grey(number)})
        write_tar(f"unclear/{number}.tar", {"a.png": grey(number)})
    assert open_data("shards").class_names == ()
    with pytest.raises(archspec.InputError, match=r"data\.label=folder"):
        open_data("unclear")
    assert open_data("unclear", Data(label="folder")).class_names == ("0", "1")
    assert len(open_data("unclear", Data(label="none"))) == 2


def test_img2datasets_output(cli):
    for shard in range(2):
        about = json.dumps(
            {"caption": f"photo {shard}", "key": f"0000{shard}0000", "similarity": 0.5}
        )
        files = {
            f"{shard}.jpg": grey(shard),
            f"{shard}.txt": f"photo {shard}",
            f"{shard}.json": about,
        }
        write_tar(f"data/0000{shard}.tar", files)
        pq.write_table(pa.table({"url": ["x"]}), f"data/0000{shard}.parquet")
        Path(f"data/0000{shard}_stats.json").write_text("{}")
    cli("pack", "data", "--out=packed", "--size=6")
    for data in map(open_data, ("data", "packed")):
        assert levels(data.images) == [0, 1] and not data.class_names
        cells = [data.others[name].read(1) for name in ("text", "key", "similarity")]
        assert cells == ["photo 1", "000010000", 0.5]


@pytest.mark.slow
def test_labels_from_1_leave_no_class_empty_unless_the_classes_are_stated():
    np.savez("data.npz", data=np.ones((4, 3072), np.uint8), labels=[1, 3, 3, 1])
    assert load_model(run(steps=1, data="data.npz")).class_names == ("1", "3")
    stated = run("stated", steps=1, data="data.npz", params={"classes": 5})
    assert load_model(stated).class_names == ("0", "1", "2", "3")


def paired_in_metadata():
    rows = [
        {"source_file_name": f"{n}a.png", "target_file_name": f"{n}b.png", "clip": [n, 0.5]}
        for n in range(2)
    ]
    files = {
        f"{n}{kind}.png": grey(n + level)
        for n in range(2)
        for kind, level in (("a", 0), ("b", 100))
    }
    return write_files("data", files | {"metadata.jsonl": "\n".join(map(json.dumps, rows))})


def paired(form, write):
    kinds = {"source": 0, "target": 100}.items()
    return lambda: write(
        "data.tar" if write is write_tar else "data",
        {form.format(n, k): grey(n + level) for n in range(2) for k, level in kinds},
    )


@pytest.mark.parametrize(
    "make", [paired_in_metadata, paired("{}.{}.png", write_tar), paired("{1}/{0}.png", write_files)]
)
def test_two_image_columns_need_a_choice_and_both_are_packed(cli, make):
    status, _, err = cli("data", source := make())
    assert status == 1 and "--set data.image=target" in err
    assert cli("pack", source, "--out=packed", "--size=6", "--set=data.image=target")[0] == 0
    data = open_data("packed")
    assert (levels(data.images), levels(data.others["source"]), data.class_names) == (
        [100, 101],
        [0, 1],
        (),
    )
    assert make is not paired_in_metadata or data.others["clip"].read(1).tolist() == [1, 0.5]
    assert (
        cli("train", *MICRO_FLAGS, "--steps=1", "--data", source, "--set=data.image=target")[0] == 0
    )
    assert "`target`?" in cli("data", source, "--set=data.image=targte")[2]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.csv", "file_name,label\na.png,1\nc.png,2", "line 3: there is no image `c.png`"),
        ("metadata.csv", "file_name,text\na.png,red, round", "line 2 has more cells"),
        ("metadata.csv", "file_name,label\na.png,1\nb.png,", "1 of the 2 images"),
        ("metadata.csv", "file_name,label\na.png,cat\nb.png,Cat", "`Cat` and `cat`"),
        ("metadata.jsonl", "", "lists no image"),
        ("metadata.csv", "name,label\na.png,1", "no heading names a column `file_name`"),
        ("metadata.csv", "file_name,text\na.png,caf\xe9".encode("latin-1"), "save it as UTF-8"),
        ("metadata.jsonl", '{"file_name": "a.png"}\n{"file_name": "b.p', "line 2"),
        ("metadata.jsonl", '{"file_name": "../data/../../a.png"}', "there is no image"),
    ],
)
def test_a_mistake_in_metadata_is_named(cli, name, text, message):
    status, _, err = cli(
        "data", write_files("data", {"a.png": grey(0), "b.png": grey(1), name: text})
    )
    assert status == 1 and message in err, err


def test_an_accent_apart_from_its_letter_makes_no_second_class():
    table = "file_name,label\na.png,cafe\u0301\nb.png,caf\xe9\nc.png,tea"
    files = {f"{name}.png": grey(0) for name in "abc"} | {"metadata.csv": table}
    data = open_data(write_files("data", files))
    assert data.class_names == ("caf\xe9", "tea") and data.labels.tolist() == [0, 0, 1]


def test_a_spreadsheets_decimal_commas():
    files = {"a.png": grey(0), "metadata.csv": "file_name;age\r\na.png;1,5\r\n;\r\n"}
    assert open_data(write_files("data", files)).others["age"].read(0).tolist() == [1.5]


@pytest.mark.parametrize(
    "files",
    [
        {"dataset.json": '{"labels": {"a": 0}}'},
        {"dataset.json": '{"labels": ["a", "b"]}'},
        {"a/0.json": '{"category": "photo"}'},
        {"a/metadata.csv": "file_name,text,label\n0.png,x,\n1.png,y,\n2.png,z,"},
        {
            "metadata.csv": "file_name,split\n"
            + "".join(f"{c}/{n}.png,train\n" for c in "ab" for n in range(3))
        },
        {"code.zip": ""},
    ],
)
def test_other_files_leave_the_classes_of_folders_alone(files):
    data = open_data(write_files(photos("data", "ab"), files))
    assert (data.class_names, data.labels.tolist()) == (("a", "b"), [0, 0, 0, 1, 1, 1])


def test_a_preview_beside_arrays_and_metadata_beside_a_zip():
    write_files("arrays", {"preview.png": grey(9)})
    np.save("arrays/my_data_images.npy", np.ones((5, 6, 6), np.uint8))
    np.save("arrays/my_data_labels.npy", np.arange(5))
    assert len(open_data("arrays/my_data_images.npy").class_names) == 5
    assert len(open_data("arrays").class_names) == 5
    write_files("zipped", {"metadata.csv": "file_name,label\na.png,cat\nb.png,dog"})
    write_zip("zipped/images.zip", {"a.png": grey(0), "b.png": grey(1)})
    assert open_data("zipped").class_names == ("cat", "dog")


def test_a_held_out_row_is_no_part_of_the_training_images():
    files = {
        "a.png": grey(0),
        "b.png": grey(1),
        "metadata.csv": "file_name,split\na.png,train\nb.png,val",
    }
    before = open_data(write_files("data", files)).images.content_hash()
    assert open_data(write_files("data", {"b.png": grey(2)})).images.content_hash() == before


def test_a_column_of_splits_that_does_not_say_train():
    files = {f"{name}.png": grey(level) for level, name in enumerate("abc")}
    write_files("data", files | {"metadata.csv": "file_name,split\na.png,\nb.png,val\nc.png,fit"})
    data = open_data("data")
    assert (levels(data.images), levels(data.open_held_out().images)) == ([0, 2], [1])
    write_files("data", {"metadata.csv": "file_name,split\na.png,0\nb.png,1\nc.png,2"})
    with pytest.raises(archspec.InputError, match="`split` of `0`, `1` and `2`"):
        open_data("data")
    assert len(open_data("data", Data(image="all"))) == 3


def test_deep_images_have_their_true_levels(cli):
    ramp = np.linspace(0, 1, 36).reshape(6, 6)
    arrays = {
        "unit": np.float32(ramp),
        "bytes": np.float32(255 * ramp),
        "sixteen": np.uint16(65535 * ramp),
    }
    unclear = {"twelve": np.uint16(4095 * ramp), "kelvin": np.float32(4095 * ramp)}
    for name, array in (arrays | unclear).items():
        Path(name).mkdir()
        Pillow.fromarray(array).save(f"{name}/a.tif")
        if name in unclear:
            assert "--set data.white" in cli("data", name)[2]
        data = open_data(name, Data(white=4095) if name in unclear else None)
        np.testing.assert_allclose(data.pixels(0, SHAPE)[..., 0], 255 * ramp, atol=0.6)


def test_heic_photos_are_read_or_the_extra_is_named(cli, monkeypatch):
    write_files("data", {"a.jpg": grey(10)})
    pillow_heif.from_pillow(Pillow.new("RGB", (64, 64), (200, 200, 200))).save("data/b.HEIC")
    assert levels(open_data("data").images) == pytest.approx([10, 200], abs=2)
    pictures._register_heic.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    status, _, err = cli("data", "data")
    assert status == 1 and "b.HEIC" in err and "extra `heic`" in err


@pytest.mark.slow
def test_our_own_output_is_never_data(cli):
    photos(".", "ab")
    command = "train", *MICRO_FLAGS, "--data=.", "--steps=2", "--set=sample.steps=1"
    first = cli(*command)[1].strip()
    for out in ("grid.png", "a/grid.png", "samples", "samples.npz"):
        cli("sample", first, "--n=4", "--out", out)
    cli("data", ".", "--out=b/sheet.png"), cli("pack", ".", "--out=packed", "--size=8")
    cli("draw", first, "--out=a/diagram.png")
    _, second, err = cli(*command)
    assert second.strip() == first and "already reached" in err
    assert len(open_data(".")) == 6 and len(open_data("samples")) == 4


def test_a_name_on_the_hub(monkeypatch, tmp_path):
    examples = [Example("train", str(n), bytes([n] * 108), "ab"[n % 2], "") for n in range(4)]
    load, asked = datasets.load_dataset, []

    def from_a_copy(name):
        asked.append(name)
        return load(parquet(tmp_path / "copy", examples), cache_dir=tmp_path / "hub")

    monkeypatch.setattr(datasets, "load_dataset", from_a_copy)
    assert load_model(run(steps=1, data="lab/pets")).class_names == ("a", "b")
    assert asked == ["lab/pets"] and levels(open_data("hf:pets").images) == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_tar_trains_as_its_folder_does_without_packing():
    shutil.make_archive("photos", "tar", photos("photos", "ab"))
    run(data="photos", steps=5), run(data="photos.tar")
    np.testing.assert_equal(
        *(
            {k: v.numpy() for k, v in state(f)["raw"].items()}
            for f in ("run", run("whole", data="photos"))
        )
    )
