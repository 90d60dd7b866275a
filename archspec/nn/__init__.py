"""The torch layers that generated code calls. Tokens are (batch, prefix + rows * cols, width)."""

from archspec.nn.attention import Attend, AttendKeys, AttendNeighbours, AttendWindows, ChildKeys
from archspec.nn.conditions import CrossAttend, pooled
from archspec.nn.embeddings import (
    AddPositions,
    AddSincos,
    ConcatCosines,
    Fourier,
    LabelTable,
    LearnedVector,
    Sinusoid,
    TextSequence,
    Zeros,
)
from archspec.nn.grid import MaxPool, Nearest, Patchify, Shuffle, Unpatchify, Unshuffle
from archspec.nn.linear import CellMatmul, Conv, Linear, Matmul
from archspec.nn.norms import GroupNorm, LayerNorm, RMSNorm, normalize
from archspec.nn.pointwise import DropPath, glu, lerp, modulate
from archspec.nn.prefix import AddPrefix, CopyPrefix, DropPrefix, KeepPrefix, ZeroPrefix
from archspec.nn.structure import Group, check_inputs, select, tie

__all__ = [
    "AddPositions",
    "AddPrefix",
    "AddSincos",
    "Attend",
    "AttendKeys",
    "AttendNeighbours",
    "AttendWindows",
    "CellMatmul",
    "ChildKeys",
    "ConcatCosines",
    "Conv",
    "CopyPrefix",
    "CrossAttend",
    "DropPath",
    "DropPrefix",
    "Fourier",
    "Group",
    "GroupNorm",
    "KeepPrefix",
    "LabelTable",
    "LayerNorm",
    "LearnedVector",
    "Linear",
    "Matmul",
    "MaxPool",
    "Nearest",
    "Patchify",
    "RMSNorm",
    "Shuffle",
    "Sinusoid",
    "TextSequence",
    "Unpatchify",
    "Unshuffle",
    "ZeroPrefix",
    "Zeros",
    "check_inputs",
    "glu",
    "lerp",
    "modulate",
    "normalize",
    "pooled",
    "select",
    "tie",
]
