"""What a generated model needs besides its layers."""

from collections.abc import Sequence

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


def check_inputs(shape: tuple[int, ...], z: Tensor, *per_image: Tensor | None) -> None:
    """Grids are fixed, so as many pixels in another shape would come out scrambled."""
    if z.shape[1:] != shape:
        raise ValueError(f"this model takes a batch of {shape} images, not {tuple(z.shape)}")
    for values in per_image:
        if values is not None and (values.ndim != 1 or len(values) not in (1, len(z))):
            found = tuple(values.shape)
            raise ValueError(f"times and labels must have the shape ({len(z)},), not {found}")
