"""What a model is given beside the noisy image. Each condition has a null value."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LABEL = "<label>"  # the label's key, which no other input can have
BOXES = (1.2, 0.7, 0.4)  # the longest side of each hole in a masked copy, as a share of the image's

Conditions = dict[str, Tensor]


class InputSpec(NamedTuple):
    """One of a model's inputs after z and t."""

    name: str
    kind: str  # label, scalar, vector, text or image
    shape: tuple[int, ...]
    source: str  # column, smaller, masked, or a scalar's name
    column: str = ""
    encoder: str = ""
    droppable: bool = False
    null: int = 0  # what it is filled with in place of a value


class Signature(NamedTuple):
    """All that a process knows of a model."""

    shape: tuple[int, ...]  # of its image
    input_specs: tuple[InputSpec, ...]
    trained: tuple[str, ...]  # the outputs that a loss reads

    @property
    def conditions(self) -> list[InputSpec]:
        return [input_spec for input_spec in self.input_specs if input_spec.kind != "scalar"]

    @property
    def others(self) -> list[InputSpec]:
        """The conditions beside the label."""
        return [input_spec for input_spec in self.conditions if input_spec.kind != "label"]

    def takes(self, scalar: str) -> bool:
        return any(
            input_spec.kind == "scalar" and input_spec.source == scalar
            for input_spec in self.input_specs
        )


def drop_conditions(
    conditions: Conditions, input_specs: Sequence[InputSpec], rows: Tensor | None = None
) -> Conditions:
    """With each droppable one of `input_specs` null, in these rows or in all."""
    result = dict(conditions)
    for input_spec in (input_spec for input_spec in input_specs if input_spec.droppable):
        value = conditions[input_spec.name]
        if rows is None:
            result[input_spec.name] = torch.full_like(value, input_spec.null)
        else:
            result[input_spec.name] = value.masked_fill(
                rows.view(-1, *[1] * len(input_spec.shape)), input_spec.null
            )
    return result


def cfg_batch(conditions: Conditions, input_specs: Sequence[InputSpec]) -> Conditions:
    """The conditions, and then as many rows of null ones."""
    null = drop_conditions(conditions, input_specs)
    return {name: torch.cat([value, null[name]]) for name, value in conditions.items()}


def derived_condition(input_spec: InputSpec, x: Tensor, uniforms: Tensor) -> Tensor:
    """From the clean images, with four uniform numbers for each image and each of BOXES."""
    if input_spec.source == "smaller":
        return F.avg_pool2d(
            x, (x.shape[2] // input_spec.shape[1], x.shape[3] // input_spec.shape[2])
        )
    sides, centres = uniforms.view(len(x), 2, len(BOXES), 2, 1).unbind(1)
    known = torch.ones_like(x[:, 0], dtype=torch.bool)
    for box, longest in enumerate(BOXES):
        rows, cols = (
            ((torch.arange(size, device=x.device) + 0.5) / size - centres[:, box, axis]).abs()
            < longest * (1 + 3 * sides[:, box, axis]) / 8
            for axis, size in enumerate(x.shape[2:])
        )
        known &= ~(rows[:, :, None] & cols[:, None])
    return with_mask(x, known[:, None])


def with_mask(x: Tensor, known: Tensor) -> Tensor:
    """The known pixels and zeros, then a channel that is 1 where they are known."""
    return torch.cat([torch.where(known, x, 0), known.to(x.dtype)], 1)


def paste_known_pixels(
    x: Tensor, conditions: Conditions, input_specs: Sequence[InputSpec]
) -> Tensor:
    """What a masked copy shows is not left to the model."""
    for masked in (
        conditions[input_spec.name] for input_spec in input_specs if input_spec.source == "masked"
    ):
        x = torch.where(masked[:, -1:] > 0, masked[:, :-1], x)
    return x


def as_text_input(features: Tensor, mask: Tensor) -> Tensor:
    return with_mask(features.mT, mask[:, None] > 0).mT.contiguous()


def check_names(given: Sequence[str], input_specs: Sequence[InputSpec]) -> None:
    names = [input_spec.name for input_spec in input_specs]
    known = ", ".join(f"`{name}`" for name in names) or "none beside the label"
    for name in given:
        if name not in names:
            raise ValueError(f"this model has no input `{name}`; it has {known}")
    for name in names:
        if name not in given:
            raise ValueError(f"this model needs its input `{name}`")


def parse_conditions(
    inputs: Mapping[str, Any], input_specs: Sequence[InputSpec], encode: Any = None
) -> Conditions:
    """From what a caller gives: tensors, and for a text its features and mask, or strings.

    `encode(input_spec, strings)` comes last, since loading an encoder takes time.
    """
    check_names(list(inputs), input_specs)
    tensors = {s.name: _given(s, inputs[s.name], encode) for s in input_specs if s.kind != "text"}
    return tensors | {
        s.name: _given(s, inputs[s.name], encode) for s in input_specs if s.kind == "text"
    }


def _given(
    input_spec: InputSpec, value: Any, encode: Callable[[InputSpec, list[str]], Tensor]
) -> Tensor:
    if input_spec.kind == "text":
        parts = [value] if isinstance(value, str) else list(value)
        if parts and all(isinstance(part, str) for part in parts):
            return encode(input_spec, parts)
        if isinstance(value, Tensor) or len(parts) != 2 or any(isinstance(p, str) for p in parts):
            raise ValueError(
                f"`{input_spec.name}` is a list of strings, or a pair of features and mask"
            )
        features = _checked(
            input_spec.name, parts[0], (input_spec.shape[0], input_spec.shape[1] - 1)
        )
        mask = _tensor(input_spec.name, parts[1]).to(features.device)
        if mask.shape != features.shape[:2]:
            raise ValueError(
                f"the mask of `{input_spec.name}` needs the shape {(*features.shape[:2],)}"
            )
        return as_text_input(features, mask)
    if input_spec.kind == "image" and not _tensor(input_spec.name, value).is_floating_point():
        raise ValueError(f"`{input_spec.name}` takes floats, with black at -1 and white at 1")
    value = _checked(input_spec.name, value, input_spec.shape)
    if input_spec.kind == "image" and value.abs().max() > 4:
        raise ValueError(f"`{input_spec.name}` reaches {value.abs().max():g}, but white is at 1")
    return with_mask(value[:, :-1], value[:, -1:] > 0.5) if input_spec.source == "masked" else value


def _tensor(name: str, value: Any) -> Tensor:
    try:
        return torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"`{name}` takes a tensor, not this {type(value).__name__}") from None


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    values = _tensor(name, value).float()
    if values.shape[1:] != shape or not len(values):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"`{name}` needs the shape (images, {wanted}), not {(*values.shape,)}")
    if not values.isfinite().all():
        raise ValueError(f"`{name}` holds values that are not finite")
    return values


def broadcast_conditions(
    signature: Signature, labels: Tensor | None, given: Conditions, noise: Tensor | None
) -> tuple[Conditions, int]:
    """A row of each condition for each sample, and their number.

    A single row serves every sample, and without labels each has the null one.
    """
    counts = {f"`{name}`": len(value) for name, value in given.items()}
    counts |= {"the labels": len(labels)} if labels is not None else {}
    if not counts and noise is None:
        raise ValueError("give labels, noise or inputs, to say how many images to sample")
    if len(several := set(counts.values()) - {1}) > 1:
        lengths = ", ".join(f"{count} for {name}" for name, count in counts.items())
        raise ValueError(f"the numbers of images differ: {lengths}")
    count = several.pop() if several else len(noise) if noise is not None and labels is None else 1
    conditions = dict(given)
    for input_spec in (
        input_spec for input_spec in signature.input_specs if input_spec.kind == "label"
    ):
        conditions[LABEL] = torch.tensor([input_spec.null]) if labels is None else labels
    return {name: x.expand(count, *x.shape[1:]) for name, x in conditions.items()}, count
