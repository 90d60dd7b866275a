"""Telling whole weights from a half-copied file. It needs only torch, as exports carry a copy."""

import ctypes
import zlib
from collections.abc import Mapping

from torch import Tensor


def checksum(weights: Mapping[str, Tensor]) -> int:
    """The CRC-32 of their bytes, in the order of their keys."""
    total = 0
    for key in sorted(weights):
        tensor = weights[key].cpu().contiguous()
        if tensor.numel():
            total = zlib.crc32(
                (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()), total
            )
    return total
