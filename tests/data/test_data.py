import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image as Pillow
from support import MICRO

import archspec
from archspec.graph.types import Image
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.pictures import fitted
from archspec_runtime.data.sources import open_data

RGB = Image(3, 8, 8)


def save(path, picture=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (picture or Pillow.new("RGB", (12, 10), (200, 100, 50))).save(path, **options)


def write_idx(path, array):
    content = (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(content) if path.endswith(".gz") else content)


def test_the_crop_is_adms():
    noise = np.random.default_rng(0).integers(256, size=(150, 211, 3), dtype=np.uint8)
    picture = Pillow.fromarray(noise)
    halved = picture.resize((105, 75), Pillow.BOX).resize((52, 37), Pillow.BOX)
    expected = np.asarray(halved.resize((45, 32), Pillow.BICUBIC))[:, 6:38]
    assert np.array_equal(fitted(picture, Image(3, 32, 32)), expected)


@pytest.mark.parametrize("shape", [Image(1, 8, 24), Image(3, 40, 16), Image(4, 64, 64)])
def test_any_size_and_channels(shape):
    pixels = open_data("digits").pixels(0, shape)
    assert pixels.shape == (shape.height, shape.width, shape.channels) and pixels.std() > 30


@pytest.mark.parametrize(
    ("name", "picture", "options", "colour"),
    [
        ("grey.JPG", Pillow.new("L", (20, 9), 90), {}, (90, 90, 90)),
        ("cmyk.jpeg", Pillow.new("CMYK", (20, 9), (0, 255, 255, 0)), {}, (255, 0, 0)),
        ("png.JPEG", Pillow.new("RGB", (3, 3), (1, 2, 3)), {"format": "PNG"}, (1, 2, 3)),
        ("palette.gif", Pillow.new("RGB", (20, 20), (0, 0, 255)).convert("P"), {}, (0, 0, 255)),
        ("clear.png", Pillow.new("RGBA", (20, 20), (0, 0, 0, 0)), {}, (255, 255, 255)),
        ("deep.png", Pillow.new("I;16", (20, 20), 128 * 257), {}, (128, 128, 128)),
    ],
)
def test_pictures_as_people_have_them(name, picture, options, colour):
    save(f"data/{name}", picture, **options)
    assert np.abs(open_data("data").pixels(0, RGB).astype(int) - colour).max() <= 2


def test_a_photo_is_turned_upright():
    picture, exif = Pillow.new("L", (8, 8)), Pillow.Exif()
    picture.paste(255, (0, 0, 4, 8))
    exif[0x0112] = 6  # shown turned clockwise, so its left half is the top
    save("data/a.png", picture, exif=exif)
    assert open_data("data").pixels(0, Image(1, 8, 8))[:, 0, 0].tolist() == [255] * 4 + [0] * 4


def test_classes_are_subfolders_and_strays_are_passed_over():
    for name in (
        "dog/a.png",
        "dog/more/b.PNG",
        "cat/c.jpg",
        ".cache/d.png",
        "cat/._c.jpg",
        "all.png",
    ):
        save(f"data/train/{name}")
    save("data/val/bird/e.png")
    Path("data/train/cat/notes.txt").write_text("")
    data = open_data("data")
    assert (data.class_names, data.labels.tolist()) == (("cat", "dog"), [0, 1, 1])


def test_numbered_classes_go_in_numeric_order():
    for name in ("10", "9", "0"):
        save(f"data/{name}/a.png")
    assert open_data("data").class_names == ("0", "9", "10")


def test_images_both_beside_and_in_subfolders_are_ambiguous():
    for name in ("a.png", "b.png", "thumbnails/a.png"):
        save(f"data/{name}")
    with pytest.raises(archspec.InputError, match="2 images of its own and 1 in subfolders"):
        open_data("data")


def test_the_hash_follows_the_content_and_not_the_place():
    save("a/0.png"), save("b/0.png"), save("c/0.png", Pillow.new("L", (5, 5)))
    a, b, c = (open_data(name).images.content_hash() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(suffix):
    images = np.random.default_rng(0).integers(256, size=(5, 8, 8), dtype=np.uint8)
    write_idx(f"data/train-images-idx3-ubyte{suffix}", images)
    write_idx(f"data/train-labels-idx1-ubyte{suffix}", np.array([2, 0, 1, 1, 0], np.uint8))
    write_idx(f"data/t10k-images-idx3-ubyte{suffix}", images[:2])
    data = open_data("data")
    assert data.labels.tolist() == [2, 0, 1, 1, 0] and len(data.class_names) == 3
    assert np.array_equal(data.pixels(3, RGB), np.stack([images[3]] * 3, -1))
    path = Path(f"data/train-images-idx3-ubyte{suffix}")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(archspec.InputError, match=r"train-images.*cannot read"):
        open_data("data")


def batch(positions, **train):
    spec = archspec.load("pixelu_tiny", **MICRO, train=train)
    return next(Examples(open_data("digits"), spec).batches([positions], torch.device("cpu")))


def test_an_example_depends_on_its_position_alone():
    whole, part = batch(range(1790, 1810), flip=True), batch(range(1795, 1800), flip=True)
    for field in ("x", "y", "t", "noise"):
        assert torch.equal(getattr(whole, field)[5:10], getattr(part, field))
    assert not torch.equal(batch(range(1795, 1800), flip=True, seed=1).x, part.x)


def test_an_epoch_has_each_image_once_and_the_recipes_statistics():
    found = batch(range(1797, 2 * 1797), time_mean=-0.8, time_std=0.8, noise_scale=2)
    pixels = ((found.x[:, 0] + 1) * 127.5).round().byte().flatten(1).tolist()
    assert sorted(pixels) == sorted(open_data("digits").images.array.reshape(-1, 64).tolist())
    assert not torch.equal(found.x, batch(range(1797)).x)
    assert (found.y == 10).float().mean().item() == pytest.approx(0.1, abs=0.025)
    assert found.t.logit().mean().item() == pytest.approx(-0.8, abs=0.06)
    assert found.t.logit().std().item() == pytest.approx(0.8, abs=0.05)
    assert found.noise.std().item() == pytest.approx(2, abs=0.02)


def test_flips_mirror_half_of_the_images():
    plain, flipped = batch(range(400)).x, batch(range(400), flip=True).x
    same, mirrored = ((flipped == x).flatten(1).all(1) for x in (plain, plain.flip(-1)))
    assert (same | mirrored).all() and 150 < mirrored.sum() < 250
