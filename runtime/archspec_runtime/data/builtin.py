"""Small data sets that are known by name."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
lazy from sklearn.datasets import load_digits
lazy from torchvision import datasets

from archspec import InputError
from archspec.files import cache_folder, locked
from archspec_runtime.data.arrays import Arrays
from archspec_runtime.data.dataset import Images, Split
from archspec_runtime.data.idx import from_idx
from archspec_runtime.data.table import Cells, DataSplits, Table

_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_CLOTHES: tuple[str, ...] = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal")
_CLOTHES += ("Shirt", "Sneaker", "Bag", "Ankle boot")

NAMES = ("digits", *_TORCHVISION)


def named(name: str) -> DataSplits:
    if name == "digits":
        return DataSplits({"train": _digits})
    if name == "fashion-mnist" and (packaged := from_idx(_DEBIAN_FASHION, _CLOTHES)):
        return packaged
    return DataSplits({split: partial(_downloaded, name, split) for split in get_args(Split)})


def _downloaded(name: str, split: Split) -> Table:
    kind, root = getattr(datasets, _TORCHVISION[name]), cache_folder("data")
    try:
        with locked(root / ".lock"), redirect_stdout(sys.stderr):  # each rank would download it
            data = kind(root, train=split == "train", download=True)
    except (RuntimeError, OSError) as error:
        reason = str(error).strip().splitlines()[-1]
        hint = f"copy torchvision's files for it into {root}, or give the path of a copy"
        raise InputError(f"cannot download {name} ({reason})\n  hint: {hint}") from None
    names = () if name == "mnist" else tuple(data.classes)  # its classes read "0 - zero"
    images, labels = np.asarray(data.data), np.asarray(data.targets)
    columns: dict[str, Images | Cells] = {
        "image": Arrays(images, name),
        "label": Cells.of(labels, names),
    }
    return Table(name, len(images), columns, may_flip=name == "cifar10")


def _digits() -> Table:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), 8x8 with 17 grey levels."""
    data = load_digits()
    pixels = (data.images * 255 / 16).round().astype(np.uint8)
    columns: dict[str, Images | Cells] = {
        "image": Arrays(pixels, "digits"),
        "label": Cells.of(data.target),
    }
    return Table("digits", len(pixels), columns, may_flip=False)
