"""Pixel-diffusion architectures as typed YAML graphs."""

from archspec.api import build, load
from archspec.graph.checked import Spec
from archspec.spec.diagnostics import InputError, SpecError

__all__ = ["InputError", "Spec", "SpecError", "build", "load"]
