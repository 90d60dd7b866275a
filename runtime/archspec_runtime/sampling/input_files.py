"""The files that `--input NAME=PATH` names, as a row for each sample."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from archspec import Image, InputError, Spec
from archspec_runtime.data.array_files import load_array
from archspec_runtime.data.batches import as_floats
from archspec_runtime.data.pictures import EXTENSIONS, decoded, opened
from archspec_runtime.diffusion.conditions import InputSpec, parse_conditions, with_mask


def read_input(input_spec: InputSpec, path: Path, spec: Spec) -> Sequence[Any]:
    if not (path := path.expanduser()).exists():
        raise InputError(f"--input {input_spec.name}: there is no file or folder {path}")
    if input_spec.kind == "text":
        return read_prompts(path)
    if path.suffix.lower() == ".npy":
        values = np.array(load_array(path))
        try:
            rows = {input_spec.name: values[None] if values.shape == input_spec.shape else values}
            return list(parse_conditions(rows, [input_spec])[input_spec.name].contiguous())
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: {error}") from None
    if input_spec.kind == "vector":
        raise InputError(
            f"--input {input_spec.name} takes a .npy file of rows of {input_spec.shape[0]} numbers"
        )
    files = sorted(path.glob("[!.]*"), key=_by_name) if path.is_dir() else [path]
    if inner := next(filter(Path.is_dir, files), None):
        raise InputError(
            f"--input {input_spec.name} takes a folder of images, but it holds {inner}/"
        )
    if not (files := [file for file in files if file == path or file.suffix.lower() in EXTENSIONS]):
        raise InputError(f"--input {input_spec.name}: {path} holds no images")
    return Pictures(files, lambda file: _picture(input_spec, file, spec.data.white))


def read_prompts(path: Path) -> list[str]:
    """One on each line. An empty line between them is the null condition."""
    try:
        text = path.read_text(encoding="utf-8-sig").rstrip()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or not text:
        raise InputError(f"{path} must hold prompts in UTF-8, one on each line")
    return [line.strip() for line in text.split("\n")]


class Pictures(Sequence[Tensor]):
    """Each is read once to check it, and again when it is needed."""

    def __init__(self, files: list[Path], read: Callable[[Path], Tensor]) -> None:
        self.files, self.read = files, read
        for file in files:
            read(file)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.files[index])


def _picture(input_spec: InputSpec, file: Path, white: float | None) -> Tensor:
    """One like a column's is cropped as in training. A derived one must have its exact size."""
    content, (channels, height, width) = file.read_bytes(), input_spec.shape
    with opened(content, str(file)) as picture:
        size = picture.height, picture.width
        alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    if input_spec.source != "column" and size != (height, width):
        message = (
            f"{file} is {size[0]}x{size[1]}, but the input `{input_spec.name}` is {height}x{width}"
        )
        raise InputError(f"{message}\n  hint: resize or crop it")
    is_masked = input_spec.source == "masked"
    pixels = decoded(content, str(file), Image(channels - is_masked, height, width), white)
    x = as_floats(torch.tensor(pixels)[None])
    if not is_masked:
        return x[0]
    if alpha is None:
        message = f"{file} does not say what to fill for the input `{input_spec.name}`"
        raise InputError(f"{message}\n  hint: make those pixels transparent, in a PNG")
    return with_mask(x, torch.tensor(np.asarray(alpha) == 255)[None, None])[0]


def _by_name(path: Path) -> tuple[str, str]:
    """With numbers in their order, so that 10.png follows 9.png as a list of prompts does."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(255), path.name), path.name
