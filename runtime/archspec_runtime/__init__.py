"""Training, sampling and scoring for any model that archspec compiles.

Each name is imported when it is first used, so that planning a study needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from archspec_runtime.interop.model_file import load_model, save_model
    from archspec_runtime.sampling.sampler import sample
    from archspec_runtime.sampling.solvers import solver
    from archspec_runtime.scoring.sweep import score
    from archspec_runtime.training.setup import train
    from archspec_runtime.training.stopping import Stopped
    from archspec_runtime.training.terms import loss_term

__all__ = ["Stopped", "load_model", "loss_term", "sample", "save_model", "score", "solver", "train"]

_HOMES = {
    "Stopped": "training.stopping",
    "load_model": "interop.model_file",
    "loss_term": "training.terms",
    "sample": "sampling.sampler",
    "save_model": "interop.model_file",
    "score": "scoring.sweep",
    "solver": "sampling.solvers",
    "train": "training.setup",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
