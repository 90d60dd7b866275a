"""Each way of keeping the same six images gives the same data set, packed or not."""

import json
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image as Pillow
from PIL import ImageOps
from small_runs import photos, run
lazy import torchvision

import archspec
from archspec_runtime import load_model
from archspec_runtime.data.sources import open_data

SHAPE = archspec.Image(3, 8, 12)
IMAGES = np.random.default_rng(0).integers(256, size=(6, 8, 12, 3), dtype=np.uint8)
LABELS, NAMES = [0, 0, 1, 1, 1, 2], ("cat", "dog", "eel")


def png(index):
    Pillow.fromarray(IMAGES[index]).save(stream := BytesIO(), "PNG")
    return stream.getvalue()


def folder():
    for split, indices in (("train", range(6)), ("val", [0, 2, 5])):
        for index in indices:
            Path(f"data/{split}/{NAMES[LABELS[index]]}").mkdir(parents=True, exist_ok=True)
            Path(f"data/{split}/{NAMES[LABELS[index]]}/{index}.JPEG").write_bytes(png(index))
    Path("data/train/leftover.tar").touch()
    return "data", NAMES


def parquet():
    Path("data/data").mkdir(parents=True)
    described = json.dumps({"info": {"features": {"label": {"names": NAMES}}}})
    for name, part in {"train-0-of-2": range(4), "train-1-of-2": [4, 5], "test-0": [0]}.items():
        images = [{"bytes": png(index), "path": None} for index in part]
        table = pa.table({"img": images, "label": [LABELS[index] for index in part]})
        pq.write_table(
            table.replace_schema_metadata({"huggingface": described}), f"data/data/{name}.parquet"
        )
    return "data", NAMES


def tar(suffix="cls", label=lambda number: f"{number}\n", names=("0", "1", "2")):
    with tarfile.open("data.tar", "w") as archive:
        for index in range(6):
            parts = {"png": png(index), suffix: label(LABELS[index]).encode(), "txt": b"a caption"}
            for ending, content in parts.items():
                member = tarfile.TarInfo(f"v1.0/{index}.{ending}")
                member.size = len(content)
                archive.addfile(member, BytesIO(content))
    return "data.tar", names


def tar_with_json():
    return tar("json", lambda number: json.dumps({"label": NAMES[number]}), NAMES)


def adm_npz():
    np.savez("data.npz", IMAGES, np.array(LABELS))
    return "data.npz", ("0", "1", "2")


def keras_npz():
    labels = np.array([NAMES[number] for number in LABELS])[:, None]
    np.savez_compressed("data.npz", x_train=IMAGES, y_train=labels, x_test=IMAGES, y_test=labels)
    return "data.npz", NAMES


def planar_npy():
    np.save("images.npy", IMAGES.transpose(0, 3, 1, 2).copy())
    np.save("labels.npy", np.array(LABELS, float))
    return "images.npy", ("0", "1", "2")


def assert_holds_the_images(source, names):
    data = open_data(source)
    assert (data.labels.tolist(), data.class_names) == (LABELS, names)
    assert np.array_equal([data.pixels(index, SHAPE) for index in range(6)], IMAGES)


@pytest.mark.parametrize(
    "make", [folder, parquet, tar, tar_with_json, adm_npz, keras_npz, planar_npy]
)
def test_each_source_and_its_packed_form(cli, make):
    source, names = make()
    assert_holds_the_images(source, names)
    assert cli("pack", source, "--out=packed", "--size=8x12")[:2] == (0, "packed\n")
    assert_holds_the_images("packed", names)
    assert bool(open_data("packed").held_out) == (make in (folder, parquet, keras_npz))
    assert np.array_equal(np.load("packed/train-images.npy", mmap_mode="r"), IMAGES)
    assert "not empty" in cli("pack", source, "--out=packed")[2]


def test_class_names_travel_from_a_packed_set_to_the_model(cli):
    cli("pack", parquet()[0], "--out=packed", "--size=8")
    assert load_model(run(steps=1, data="packed")).class_names == NAMES


def test_packing_names_an_unreadable_image_and_leaves_nothing(cli):
    folder()
    Path("data/train/dog/3.JPEG").write_bytes(b"junk")
    status, _, err = cli("pack", "data", "--out=packed", "--size=8")
    assert (
        status == 1
        and "dog/3.JPEG: cannot read" in err
        and list(Path().iterdir()) == [Path("data")]
    )
    assert "Leaving out" in cli("pack", "data", "--out=packed", "--size=8", "--skip-unreadable")[2]
    assert open_data("packed").labels.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("make", [parquet, tar, adm_npz, planar_npy])
def test_a_file_that_was_cut_short_is_named(cli, make):
    source = Path(make()[0])
    path = source if source.is_file() else source / "data" / "train-1-of-2.parquet"
    path.write_bytes(path.read_bytes()[: min(path.stat().st_size // 2, 4200)])
    status, _, err = cli("pack", source, "--out=packed")
    assert status == 1 and err.startswith(str(path)) and not Path("packed").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES / 255}, "images are uint8"),
        ({"images": IMAGES, "labels": [0, 1]}, "6 images, but labels of shape"),
        ({"images": IMAGES, "labels": [0, 1, 2, 3, 4, -1]}, "labels from -1 to 4"),
        ({"pictures": IMAGES}, "holds pictures"),
        ({"images": np.array([print], object)}, "not a plain array file"),
    ],
)
def test_arrays_that_are_not_images(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(archspec.InputError, match=message):
        open_data("data.npz")


def test_a_set_by_name_comes_through_torchvision(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def unreachable(self):
        raise RuntimeError("no network")

    monkeypatch.setattr(torchvision.datasets.MNIST, "download", unreachable)
    with pytest.raises(archspec.InputError, match=r"cannot download mnist \(no network"):
        open_data("mnist")
    raw = tmp_path / "archspec" / "data" / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", IMAGES[..., 0]), ("labels-idx1", np.uint8(LABELS))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (raw / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", lambda self: None)
    data = open_data("mnist")
    assert data.labels.tolist() == LABELS and not data.may_flip
    assert np.array_equal(data.pixels(5, SHAPE)[..., 1], IMAGES[5, ..., 0])


def test_train_may_be_a_class_and_held_out_files_never_train():
    (
        photos("vehicles", ["bus", "train"]),
        photos("split/training", "ab"),
        photos("split/testing", "b"),
    )
    assert open_data("vehicles").class_names == ("bus", "train")
    assert (len(open_data("split")), len(open_data("split").held_out)) == (6, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_pillow_does(orientation):
    Path("data").mkdir()
    exif = Pillow.Exif()
    exif[274] = orientation
    Pillow.fromarray(IMAGES[0]).save("data/a.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Pillow.open("data/a.png")))
    assert np.array_equal(
        open_data("data").pixels(0, archspec.Image(3, *expected.shape[:2])), expected
    )
