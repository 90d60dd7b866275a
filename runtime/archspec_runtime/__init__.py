"""Training and sampling for any model that archspec compiles."""

from archspec_runtime.interop.model_file import load_model, save_model
from archspec_runtime.sampling.sampler import sample
from archspec_runtime.training.loop import train

__all__ = ["load_model", "sample", "save_model", "train"]
