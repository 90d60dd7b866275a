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
