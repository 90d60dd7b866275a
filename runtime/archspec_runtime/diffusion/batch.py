"""Training examples, with all that was drawn for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from archspec_runtime.diffusion.conditions import LABEL, Conditions


@dataclass(frozen=True)
class Batch:
    x: Tensor  # in [-1, 1]
    t: Tensor
    noise: Tensor
    conditions: Conditions  # null where they were dropped
    is_null: Tensor  # the rows in which all of them were
    undropped: Conditions  # as those rows had them
    draws: dict[str, Tensor] = field(default_factory=dict)  # the process's own, beside t
    host: dict[str, Tensor] = field(default_factory=dict)  # the same, to read with no wait
    # For one output's loss: the error of a predicted image is (image - target) / divisor.
    target: Tensor | None = None
    divisor: Tensor | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def y(self) -> Tensor:
        labels = self.conditions.get(LABEL)
        return torch.zeros_like(self.t, dtype=torch.long) if labels is None else labels

    def error(self, image: Tensor) -> Tensor:
        assert self.target is not None and self.divisor is not None
        return (image - self.target) / self.divisor

    def micro_batches(self, count: int) -> Iterator["Batch"]:
        def part(value: Any, number: int) -> Any:
            if isinstance(value, dict):
                return {name: part(each, number) for name, each in value.items()}
            return value if value is None else value.tensor_split(count)[number]

        return (self if count == 1 else Batch(**part(vars(self), n)) for n in range(count))
