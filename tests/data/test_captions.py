"""Captions as people save them, and what `archspec data` and `train` then say."""

from pathlib import Path

import pytest
from small_runs import photos, run

import archspec
from archspec_runtime.data.sources import open_data


@pytest.fixture
def folder():
    return Path(photos("data", ["."], each=4))


@pytest.mark.parametrize(("image", "caption"), [(".png", ".png.txt"), (".MP.png", ".MP.txt")])
def test_a_caption_with_dots_in_its_name_is_one_column(folder, image, caption):
    for path in list(folder.iterdir()):
        path.rename(folder / f"{path.stem}{image}")
        (folder / f"{path.stem}{caption}").write_text(path.stem)
    [(name, column)] = open_data("data").others.items()
    assert (name, column.read(2)) == ("text", "2")


def test_empty_captions_are_counted(cli, folder):
    (folder / "0.txt").write_text("a cat")
    assert "'a cat'; 3 of 4 read are empty" in cli("data", "data")[1]


@pytest.mark.parametrize("name", ["captions.csv", "metadata.xlsx"])
def test_a_table_under_another_name_is_explained(cli, write, folder, name):
    (folder / name).write_text("file_name,text\n0.png,a cat")
    spec = write("extends: [jit_tiny, lib/text]")
    assert "saved as metadata.csv" in cli("data", "data")[1]
    assert "saved as metadata.csv" in cli("train", spec, "--data=data")[2]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("file_name,text\n0.PNG,a", "write `0.png`"),
        ("file_name,text\n0,a", "write `0.png`"),
        ("Photo,Alt text\n0.png,a", "the first line is `Photo,Alt text`. Give that name"),
    ],
)
def test_a_slip_in_a_table_gets_its_own_advice(cli, folder, text, advice):
    (folder / "metadata.csv").write_text(text)
    assert advice in cli("data", "data")[2]


def test_a_run_says_which_data_it_misses_in_another_folder(cli, folder, monkeypatch):
    place = run(data="data", steps=1).resolve()
    monkeypatch.chdir(folder)
    assert "--data replaces it" in cli("train", place)[2]
    with pytest.raises(archspec.InputError, match=r"no file or folder data\n[^\n]*$"):
        run(data="data")
