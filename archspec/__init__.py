"""Pixel-diffusion architectures as typed YAML graphs."""

from archspec.api import build, load
from archspec.graph.op import Cost, Formula, Layer, Op, OpError
from archspec.graph.spec import Spec
from archspec.graph.types import Image, Keys, Label, Scalar, Scores, Text, Time, Tokens, Vector
from archspec.spec.diagnostics import InputError, SpecError
from archspec.spec.losses import Loss

__all__ = [
    "Cost",
    "Formula",
    "Image",
    "InputError",
    "Keys",
    "Label",
    "Layer",
    "Loss",
    "Op",
    "OpError",
    "Scalar",
    "Scores",
    "Spec",
    "SpecError",
    "Text",
    "Time",
    "Tokens",
    "Vector",
    "build",
    "load",
]
