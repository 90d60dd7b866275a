"""Small data sets that are known by name."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
lazy from sklearn.datasets import load_digits
lazy from torchvision import datasets

from archspec import InputError
from archspec.files import cache_folder, locked
from archspec_runtime.data.arrays import Arrays
from archspec_runtime.data.dataset import Split
from archspec_runtime.data.idx import idx

_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

NAMES = ("digits", *_TORCHVISION)


def named(name: str, split: Split) -> Arrays | None:
    if name == "digits":
        return _digits() if split == "train" else None
    kind = getattr(datasets, _TORCHVISION[name])
    packaged = _DEBIAN_FASHION / f"{'train' if split == 'train' else 't10k'}-images-idx3-ubyte.gz"
    if name == "fashion-mnist" and packaged.is_file():
        return idx(packaged, tuple(kind.classes))
    root = cache_folder("data")
    try:
        with locked(root / ".lock"), redirect_stdout(sys.stderr):  # each rank would download it
            data = kind(root, train=split == "train", download=True)
    except (RuntimeError, OSError) as error:
        reason = str(error).strip().splitlines()[-1]
        hint = f"copy torchvision's files for it into {root}, or give the path of a copy"
        raise InputError(f"cannot download {name} ({reason})\n  hint: {hint}") from None
    names = () if name == "mnist" else tuple(data.classes)  # its classes read "0 - zero"
    images, labels = np.asarray(data.data), np.asarray(data.targets)
    return Arrays.of(images, labels, name, names, flip=name == "cifar10")


def _digits() -> Arrays:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), 8x8 with 17 grey levels."""
    data = load_digits()
    pixels = (data.images * 255 / 16).round().astype(np.uint8)
    return Arrays.of(pixels, data.target, "digits", flip=False)
