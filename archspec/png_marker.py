"""A marker in each PNG that archspec writes, so that it is never taken for training data."""

import struct
import zlib

_SIGNATURE = b"tEXtSoftware\0archspec"
_HEADER = 33  # bytes of a PNG before its first free chunk


def with_png_marker(picture: bytes) -> bytes:
    if not picture.startswith(b"\x89PNG"):
        return picture
    chunk = struct.pack(">I", len(_SIGNATURE) - 4) + _SIGNATURE
    return picture[:_HEADER] + chunk + struct.pack(">I", zlib.crc32(_SIGNATURE)) + picture[_HEADER:]


def has_png_marker(picture: bytes) -> bool:
    return picture.startswith(_SIGNATURE, _HEADER + 4)
