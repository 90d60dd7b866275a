"""The torch layers that generated code calls. Tokens are (batch, prefix + rows * cols, width)."""

from archspec.nn.attention import Attend, AttendKeys, AttendNeighbours, AttendWindows, ChildKeys
from archspec.nn.embeddings import AddPositions, AddSincos, ConcatCosines, LabelTable, Sinusoid
from archspec.nn.grid import MaxPool, Nearest, Patchify, Shuffle, Unpatchify, Unshuffle
from archspec.nn.linear import Conv, Linear
from archspec.nn.norms import GroupNorm, LayerNorm, RMSNorm
from archspec.nn.pointwise import glu, modulate
from archspec.nn.prefix import AddPrefix, CopyPrefix, DropPrefix, ZeroPrefix
from archspec.nn.structure import Group, check_inputs, select, tie

__all__ = [
    "AddPositions",
    "AddPrefix",
    "AddSincos",
    "Attend",
    "AttendKeys",
    "AttendNeighbours",
    "AttendWindows",
    "ChildKeys",
    "ConcatCosines",
    "Conv",
    "CopyPrefix",
    "DropPrefix",
    "Group",
    "GroupNorm",
    "LabelTable",
    "LayerNorm",
    "Linear",
    "MaxPool",
    "Nearest",
    "Patchify",
    "RMSNorm",
    "Shuffle",
    "Sinusoid",
    "Unpatchify",
    "Unshuffle",
    "ZeroPrefix",
    "check_inputs",
    "glu",
    "modulate",
    "select",
    "tie",
]
