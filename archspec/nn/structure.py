"""What a generated model needs besides its layers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


class Group(nn.Module):
    """Holds the layers of a group of nodes under their names. The model calls them itself."""

    def __init__(self, /, **members: nn.Module) -> None:
        super().__init__()
        for name, member in members.items():
            self.add_module(name, member)


def select(results: dict[str, Tensor], names: Sequence[str]) -> dict[str, Tensor]:
    if missing := [name for name in names if name not in results]:
        raise ValueError(f"this model has no output {missing[0]!r}; `outputs` is a list of names")
    return {name: results[name] for name in names}


def check_inputs(
    shape: tuple[int, ...],
    z: Tensor,
    /,
    *per_image: Tensor | None,
    **shaped: tuple[Tensor, tuple[int, ...]],
) -> None:
    """Grids are fixed, so as many pixels in another shape would come out scrambled."""
    if z.shape[1:] != shape:
        raise ValueError(f"this model takes a batch of {shape} images, not {tuple(z.shape)}")
    for values in per_image:
        if values is not None and (values.ndim != 1 or len(values) not in (1, len(z))):
            found = tuple(values.shape)
            raise ValueError(f"times and labels must have the shape ({len(z)},), not {found}")
    for name, (values, own) in shaped.items():
        if values.shape != (len(z), *own):
            found = tuple(values.shape)
            raise ValueError(f"`{name}` must have the shape {(len(z), *own)}, not {found}")


def tie(first: nn.Module, *others: nn.Module) -> None:
    """Let the others use the parameters of `first`, under whose keys alone they are saved.

    The layers share their table of parameters, and not just its tensors. So they stay tied when a
    parameter is replaced, as by `to_empty`, `load_state_dict(assign=True)` or FSDP.
    """
    for other in others:
        for name, layer in other.named_modules():
            if next(layer.parameters(recurse=False), None) is not None:
                layer._parameters = first.get_submodule(name)._parameters
                layer.register_state_dict_post_hook(_save_no_parameters)
                layer.register_load_state_dict_pre_hook(_load_no_parameters)


def _save_no_parameters(layer: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, _ in layer.named_parameters(recurse=False):
        del state[prefix + name]


def _load_no_parameters(layer: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Each is loaded from itself. A value of its own in `state` is an unexpected key."""
    _metadata, _strict, _missing, unexpected, _errors = rest
    for name, parameter in layer.named_parameters(recurse=False):
        if prefix + name in state:
            unexpected.append(prefix + name)
        state[prefix + name] = parameter
