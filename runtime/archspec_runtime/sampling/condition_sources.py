"""What samples are conditioned on beside their labels: prompts, files, or rows of a data set."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from archspec import InputError, Spec
from archspec.graph.canonical import digest
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.columns import columns_of, examples_content
from archspec_runtime.data.dataset import Dataset, Labels, Pixels
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import training_data, with_labels_of
from archspec_runtime.data.text_cache import text_encoder
from archspec_runtime.diffusion.conditions import Conditions, InputSpec, check_names
from archspec_runtime.diffusion.registry import signature_of
from archspec_runtime.sampling.input_files import Pictures, read_input


class ConditionSource(ABC):
    """Sample i takes row i of each input, and from the first again after the last."""

    input_specs: list[InputSpec]

    @abstractmethod
    def conditions(self, span: range, device: torch.device) -> Conditions: ...

    @abstractmethod
    def texts(self, index: int) -> dict[str, str]:
        """By the names of the inputs."""

    def files(self, index: int) -> dict[str, str]:
        """Those that its images came from."""
        return {}

    @abstractmethod
    def content_hash(self) -> str:
        """A hash of all rows."""


class FileConditions(ConditionSource):
    """From the command line. Making one reads and checks all of it."""

    def __init__(
        self, spec: Spec, prompts: list[str], files: dict[str, Path], device: torch.device
    ) -> None:
        self.input_specs = signature_of(spec).others
        readers = [input_spec.name for input_spec in self.input_specs if input_spec.kind == "text"]
        if prompts and len(readers) != 1:
            hint = "give each with --input NAME=FILE" if readers else "train one with lib/text"
            takes = "several texts" if readers else "no text"
            raise InputError(
                f"{spec.name} takes {takes}, so it has no use for a prompt\n  hint: {hint}"
            )
        self.rows: dict[str, Sequence[Any]] = {readers[0]: prompts} if prompts else {}
        if twice := self.rows.keys() & files:
            raise InputError(f"`{min(twice)}` is given by both a prompt and --input")
        try:
            check_names([*self.rows, *files], self.input_specs)
        except ValueError as error:
            ways = [
                "--prompt TEXT"
                if readers == [input_spec.name]
                else f"--input {input_spec.name}=PATH"
                for input_spec in self.input_specs
            ]
            raise InputError(f"{error}\n  hint: {' '.join(ways) or 'remove --input'}") from None
        self.rows |= {
            s.name: read_input(s, files[s.name], spec) for s in self.input_specs if s.name in files
        }
        self.encoders = {
            s.name: text_encoder(s, device) for s in self.input_specs if s.kind == "text"
        }
        for name, encoder in self.encoders.items():
            encoder.report(list(self.rows[name]), "prompts")
        self.count = max(map(len, self.rows.values()), default=0)

    def conditions(self, span: range, device: torch.device) -> Conditions:
        found = {}
        for name, rows in self.rows.items():
            cells = [rows[index % len(rows)] for index in span]
            found[name] = self.encoders.get(name, torch.stack)(cells)
        return found

    def texts(self, index: int) -> dict[str, str]:
        return {name: self.rows[name][index % len(self.rows[name])] for name in self.encoders}

    def files(self, index: int) -> dict[str, str]:
        read = {name: rows.files for name, rows in self.rows.items() if isinstance(rows, Pictures)}
        return {name: as_text(str(paths[index % len(paths)])) for name, paths in read.items()}

    def content_hash(self) -> str:
        def plain(cell: str | Tensor) -> str:
            return cell if isinstance(cell, str) else hashlib.sha256(cell.numpy()).hexdigest()

        return digest({name: list(map(plain, rows)) for name, rows in self.rows.items()})


class DatasetConditions(ConditionSource):
    """A data set's examples in a fixed order, with nothing flipped or dropped."""

    def __init__(
        self,
        spec: Spec,
        data: Dataset,
        source: str,
        class_names: Sequence[str],
        order: Labels | None = None,
    ) -> None:
        columns_of(spec, data, source)
        self.source = source
        if spec.classes and data.class_names:
            data, lacking = with_labels_of(data, class_names or [*map(str, range(spec.classes))])
            if lacking:
                raise InputError(f"{source} has the class `{lacking[0]}`, which the model lacks")
        else:
            data = replace(data, labels=np.full(len(data), spec.classes))
        self.examples = Examples(data, spec, spec.train.for_evaluation(), order)
        self.spec, self.input_specs = spec, self.examples.process.signature.others
        self.has_ground_truth = any(input_spec.kind == "image" for input_spec in self.input_specs)

    @classmethod
    def held_out(
        cls, spec: Spec, class_names: Sequence[str], training: Dataset | None = None
    ) -> DatasetConditions:
        """As for the validation loss: the training images serve where there are no others."""
        if (source := spec.train.val_data) is not None:
            return cls(spec, open_data(source, spec.data, is_strict=False), source, class_names)
        return cls.of(spec, training or training_data(spec), str(spec.train.data), class_names)

    @classmethod
    def of(
        cls, spec: Spec, data: Dataset, source: str, class_names: Sequence[str]
    ) -> DatasetConditions:
        """From a data set's held-out split, if it has one whose classes the model knows."""
        held_out = data.held_out
        if held_out and not (spec.classes and with_labels_of(held_out, class_names)[1]):
            return cls(spec, held_out, f"the held-out split of {source}", class_names)
        return cls(spec, data, source, class_names)

    def labels(self, count: int) -> list[int]:
        return [int(self.examples.dataset.labels[self._row(n)]) for n in range(count)]

    def ground_truth(self, index: int) -> Pixels:
        return self.examples.read(self.examples.index_at(index))[1]

    def conditions(self, span: range, device: torch.device) -> Conditions:
        [batch] = self.examples.batches([span], device)
        return {
            input_spec.name: batch.conditions[input_spec.name] for input_spec in self.input_specs
        }

    def texts(self, index: int) -> dict[str, str]:
        [loaded] = self.examples.loaded([range(index, index + 1)])
        return {
            s.name: self.examples.texts(s, loaded)[0] for s in self.input_specs if s.kind == "text"
        }

    def content_hash(self) -> str:
        return self._content

    @cached_property
    def _content(self) -> str:
        return examples_content(self.spec, self.examples.dataset)

    def _row(self, position: int) -> int:
        index = self.examples.index_at(position)
        return self.examples.read(index)[0] if self.examples.recipe.skip_unreadable else index
