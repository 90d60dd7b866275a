"""What the commands say of a data set."""

from layouts import (
    write_files,
)
from PIL import Image as Pillow
from small_runs import photos
from support import MICRO_FLAGS


def test_the_summary_and_the_contact_sheet(cli):
    write_files(photos("data/train", "ab"), {"notes.pdf": "", "a/0.txt": "$x^{"})
    status, out, _ = cli("data", "data", "--out=sheet.png")
    assert status == 0 and Pillow.open("sheet.png").width > 500
    for fact in (
        "train: 6 images",
        "9x14",
        "column `text`: text",
        "a (3), b (3)",
        "1, such as train/notes.pdf",
    ):
        assert fact in out
    for command in (
        ["pack", "data", "--out=p", "--size=8"],
        ["train", *MICRO_FLAGS, "--data=data", "--steps=1"],
    ):
        err = cli(*command)[2]
        assert "6 images, 2 classes by folder; also text" in err and "notes.pdf" in err
