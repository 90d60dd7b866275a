"""The one format of model files and checkpoints: safetensors, with the spec in its header.

A model file holds one set of weights, keyed by node path. A checkpoint holds several sets, with
keys such as `ema 0.9999/head.out.weight`; the first set is the one to sample from.
"""

import errno
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from archspec import InputError, Spec, build
from archspec.api import load_stored
from archspec.estimate.devices import main_memory
from archspec.files import atomic, refuse_newer
from archspec_runtime.data.classes import as_text
from archspec_runtime.store.checksums import checksum

FORMAT = 1
ONLY_SET = ""

Weights = dict[str, Tensor]


class Damaged(InputError):
    """A file that is cut short or half copied, or was never of this kind."""


class Header(BaseModel):
    format: int = FORMAT
    spec: str
    sets: list[str] = [ONLY_SET]
    checksums: dict[str, int] = {}  # of each set; release 0.1.0 wrote none
    class_names: list[str] = []
    encoders: dict[str, str] = {}  # the hash of each that is a folder
    step: int | None = None
    progress: dict[str, Any] = {}  # what else a run needs in order to resume
    is_kept: bool = False  # a checkpoint that newer ones do not replace
    snapshots: dict[int, list[int]] = {}  # the checksums of the run's earlier ones, by step
    buffers: list[str] = []  # the keys that an EMA copies


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    header: Header

    @classmethod
    def open(cls, path: Path) -> WeightsFile:
        check_path(path)
        try:
            with safe_open(path, "pt") as file:
                header = Header.model_validate_json((file.metadata() or {})["archspec"])
        except SafetensorError as error:
            if path.suffix == ".safetensors":
                raise Damaged(
                    f"{path} is truncated, or is not a safetensors file ({error})"
                ) from None
            hint = "a model is a run folder or a .safetensors file: from `train`, or `import-jit`"
            raise InputError(f"{path} is not a model\n  hint: {hint}") from None
        except KeyError, ValidationError:
            raise InputError(f"{path} is not an archspec model: it holds no spec") from None
        refuse_newer(path, header.format, FORMAT)
        return cls(path, header)

    @classmethod
    def write(cls, path: Path, sets: dict[str, Weights], header: Header) -> None:
        check_path(path)
        # Sets may share tensors, which safetensors refuses.
        seen: set[int] = set()
        tensors = {}
        for name, weights in sets.items():
            for key, tensor in weights.items():
                own = tensor.clone() if tensor.data_ptr() in seen else tensor
                seen.add(tensor.data_ptr())
                tensors[_prefix(name) + key] = own.contiguous()
        contents = {"sets": list(sets), "checksums": {n: checksum(w) for n, w in sets.items()}}
        metadata = {"archspec": header.model_copy(update=contents).model_dump_json()}
        with atomic(path) as partial:
            try:
                partial.touch()
                usual = partial.stat().st_mode  # safetensors would keep the file from others
                save_file(tensors, partial, metadata)
                partial.chmod(usual)
            except SafetensorError as error:
                raise OSError(errno.EIO, str(error), str(path)) from None

    @property
    def step(self) -> int:
        """0 for a model file."""
        return self.header.step or 0

    def spec(self) -> Spec:
        return load_stored(self.header.spec, f"{self.path} (its spec)")

    def read(self, name: str) -> Weights:
        prefix = _prefix(name)
        with safe_open(self.path, "pt") as file:
            keys = [key for key in list(file.keys()) if key.startswith(prefix)]
            weights = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
        expected = self.header.checksums.get(name)
        if self._ends_blank if expected is None else checksum(weights) != expected:
            message = f"{self.path} is damaged: its values are not those that were written"
            raise Damaged(f"{message}\n  hint: if it is a copy, copy it again")
        return weights

    def verify(self) -> None:
        for name in self.header.sets:
            self.read(name)

    @cached_property
    def _ends_blank(self) -> bool:
        """Without a checksum: whether the file ends in zeros where even a new model has none."""
        with safe_open(self.path, "pt") as file:
            ends = takewhile(lambda key: _is_blank(file.get_tensor(key)), file.offset_keys()[::-1])
            blank = [key.rpartition("/")[2] for key in ends]
        if not blank or 4 * (spec := self.spec()).graph.cost.params > self.path.stat().st_size:
            return bool(blank)
        if 8 * spec.graph.max_activation_size > main_memory():
            return True
        with torch.random.fork_rng([]):
            new = build(spec).state_dict()
        return not all(key in new and _is_blank(new[key]) for key in blank)


def check_path(path: Path) -> None:
    if (text := as_text(str(path))) != str(path):
        raise InputError(f"{text} is not UTF-8, which a model's path must be\n  hint: rename it")


def _is_blank(tensor: Tensor) -> bool:
    return not tensor.flatten()[-4:].any()


def _prefix(name: str) -> str:
    return name and f"{name}/"
