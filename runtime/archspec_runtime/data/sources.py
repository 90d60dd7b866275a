"""Which data set a name or a path stands for."""

from pathlib import Path

from archspec import InputError
from archspec_runtime.data.arrays import digits, idx, idx_image_files
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.folder import image_folder


def open_data(source: str) -> Dataset:
    if source == "digits":
        return digits()
    path = Path(source).expanduser()
    if not path.is_dir():
        raise InputError(
            f"there is no folder {path}\n"
            "  hint: data is `digits`, a folder of images, or a folder of IDX files"
        )
    if idx_image_files(path):
        return idx(path)
    return image_folder(path / "train" if (path / "train").is_dir() else path)
