"""Training, sampling and scoring for any model that archspec compiles.

The imports are lazy, so that planning a study needs no torch.
"""

lazy from archspec_runtime.diffusion.edm import Edm
lazy from archspec_runtime.diffusion.flow import Flow
lazy from archspec_runtime.diffusion.mean_flow import MeanFlow
lazy from archspec_runtime.diffusion.registry import process
lazy from archspec_runtime.diffusion.solvers import solver
lazy from archspec_runtime.sampling.sampler import sample
lazy from archspec_runtime.scoring.sweep import score
lazy from archspec_runtime.store.model_file import load_model, save_model
lazy from archspec_runtime.system.stopping import Stopped
lazy from archspec_runtime.training.setup import train
lazy from archspec_runtime.training.terms import loss_term

__all__ = [
    "Edm",
    "Flow",
    "MeanFlow",
    "Stopped",
    "load_model",
    "loss_term",
    "process",
    "sample",
    "save_model",
    "score",
    "solver",
    "train",
]
