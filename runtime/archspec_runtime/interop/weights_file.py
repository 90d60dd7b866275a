"""The one format of model files and checkpoints: safetensors, with the spec in its header.

A model file holds one set of weights, keyed by node path. A checkpoint holds several sets, with
keys such as `ema 0.9999/head.out.weight`; the first set is the one to sample from.
"""

import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from archspec import InputError, Spec
from archspec.api import load_stored
from archspec.files import atomic, refuse_newer

FORMAT = 1
ONLY_SET = ""

Weights = dict[str, Tensor]


class Damaged(InputError):
    """A file that is cut short, or was never of this kind."""


class Header(BaseModel):
    format: int = FORMAT
    spec: str
    sets: list[str] = [ONLY_SET]
    class_names: list[str] = []
    step: int | None = None
    progress: dict[str, Any] = {}  # what else a run needs in order to resume


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    header: Header

    @classmethod
    def open(cls, path: Path) -> WeightsFile:
        try:
            with safe_open(path, "pt") as file:
                header = Header.model_validate_json((file.metadata() or {})["archspec"])
        except SafetensorError as error:
            if path.suffix == ".safetensors":
                raise Damaged(f"{path} is not a whole safetensors file ({error})") from None
            hint = "a model is a run folder or a .safetensors file: from `train`, or `import-jit`"
            raise InputError(f"{path} is not a model\n  hint: {hint}") from None
        except KeyError, ValidationError:
            raise InputError(f"{path} is not an archspec model: it holds no spec") from None
        refuse_newer(path, header.format, FORMAT)
        return cls(path, header)

    @classmethod
    def write(cls, path: Path, sets: dict[str, Weights], header: Header) -> None:
        # Sets may share tensors, which safetensors refuses.
        seen: set[int] = set()
        tensors = {}
        for name, weights in sets.items():
            for key, tensor in weights.items():
                own = tensor.clone() if tensor.data_ptr() in seen else tensor
                seen.add(tensor.data_ptr())
                tensors[_prefix(name) + key] = own.contiguous()
        metadata = {"archspec": header.model_copy(update={"sets": list(sets)}).model_dump_json()}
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
            return {key.removeprefix(prefix): file.get_tensor(key) for key in keys}


def _prefix(name: str) -> str:
    return name and f"{name}/"
