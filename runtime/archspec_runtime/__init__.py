"""Training and sampling for any model that archspec compiles."""

from archspec_runtime.interop.model_file import load_model, save_model
from archspec_runtime.sampling.sampler import sample
from archspec_runtime.sampling.solvers import solver
from archspec_runtime.training.setup import train
from archspec_runtime.training.stopping import Stopped
from archspec_runtime.training.terms import loss_term

__all__ = ["Stopped", "load_model", "loss_term", "sample", "save_model", "solver", "train"]
