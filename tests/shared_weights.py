"""Small models that share weights, and their twins that are tied by assignment."""

from support import MICRO, randomised

import archspec

SMALL = MICRO | {"depths": [1, 2, 1]}
FIRST, SECOND = "body.middle.0", "body.middle.1"
# For each selector, the layers that it ties.
USES = {
    "body.middle": [FIRST, SECOND],
    "attn": [f"{block}.attn" for block in ("body.down.0.stage.0", FIRST, SECOND)]
    + ["body.up.0.stage.0.block.attn"],
}


def sharing(*selectors):
    return SMALL | {"edit": {selector: {"shared": True} for selector in selectors}}


def settings_of(*selectors):
    sizes = [f"--set={name}={value}" for name, value in SMALL.items()]
    return [*sizes, *(f"--set={selector}.shared=true" for selector in selectors)]


def build(*selectors):
    return randomised(archspec.build("pixelu_tiny", **sharing(*selectors))).eval()


def tied_by_assignment(model, groups):
    for first, *others in groups:
        for other in others:
            for name, param in model.get_submodule(first).named_parameters(remove_duplicate=False):
                layer, _, own = f"{other}.{name}".rpartition(".")
                setattr(model.get_submodule(layer), own, param)
    return model


def count(tensors):
    return sum(tensor.numel() for tensor in tensors)
