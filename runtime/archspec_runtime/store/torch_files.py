"""Reading what `torch.save` wrote, without running any code from it."""

import argparse
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch
from torch import Tensor, nn

from archspec import InputError

BLANK_BYTES = 4096  # so many zeros at its end are taken for a half-copied file
_MAGIC = 0x1950A86A20F9469CFC6C  # the first value in a file of the old format
_DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16}
_DTYPES |= {"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32}
_DTYPES |= {"Byte": torch.uint8, "Bool": torch.bool}


def read_torch_file(path: Path) -> Any:
    """Tensors and plain values, on the CPU."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with path.open("rb") as stream:
        try:
            if not zipfile.is_zipfile(stream):
                return _read_old_format(stream, path.stat().st_size)
            with torch.serialization.safe_globals([argparse.Namespace]):
                return torch.load(path, "cpu", weights_only=True, mmap=True)
        except Exception:  # a damaged pickle may raise anything
            message = f"{path} is truncated, or is not a torch file of tensors and plain values"
            raise InputError(
                f"{message}\n  hint: files that would run code are not loaded"
            ) from None


def _read_old_format(stream: IO[bytes], size: int) -> Any:
    """From before torch 1.6, which torch itself now only reads by trusting it.

    It is five pickles, of which the last names the storages, and then each one's length and values.
    """
    storages: dict[str, Tensor] = {}
    stream.seek(0)
    if _Unpickler(stream, storages, size).load() != _MAGIC:
        raise ValueError("another format")
    _version, _system, content, keys = (_Unpickler(stream, storages, size).load() for _ in range(4))
    for storage in map(storages.pop, keys):
        length, values = int.from_bytes(stream.read(8), "little"), storage.view(torch.uint8).numpy()
        if length != len(storage) or stream.readinto(values) != len(values):  # type: ignore[attr-defined]
            raise EOFError
    # Any tensor may come last, also one that is all zeros.
    if storages or (keys and values.any() and not values[-BLANK_BYTES:].any()):
        raise EOFError
    return content


class _Unpickler(pickle.Unpickler):
    """Makes views of storages that are filled later, and nothing else but plain containers."""

    def __init__(self, stream: IO[bytes], storages: dict[str, Tensor], room: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages, self.room = storages, room

    def find_class(self, module: str, name: str) -> Any:
        def view(storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
            return storage.as_strided(shape, strides, storage.storage_offset() + offset)

        return {
            "collections.OrderedDict": OrderedDict,
            "argparse.Namespace": SimpleNamespace,
            "torch._utils._rebuild_tensor": view,
            "torch._utils._rebuild_tensor_v2": view,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch.nn.parameter.Parameter": type("Parameter", (nn.Parameter,), {}),
            **{f"torch.{kind}Storage": dtype for kind, dtype in _DTYPES.items()},
        }[f"{module}.{name}".replace("torch.cuda.", "torch.")]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _device, length, part = saved
        if key not in self.storages:
            self.room -= abs(length) * dtype.itemsize
            if self.room < 0:
                raise EOFError
            self.storages[key] = torch.zeros(length, dtype=dtype)
        return self.storages[key].narrow(0, *part[1:]) if part else self.storages[key]
