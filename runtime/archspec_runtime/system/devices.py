"""The hardware: which device to use, what it can do, and its memory."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from archspec import InputError

_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989}
_PEAK_TFLOPS |= {"A100": 312, "L40S": 362}


def pick_device(name: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    kinds = [kind for kind, is_there in present.items() if is_there]
    names = ["auto", *kinds, *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in names:
        raise InputError(
            f"there is no device `{name}` here\n  hint: choose from {', '.join(names)}"
        )
    return torch.device(kinds[0] if name == "auto" else name)


@contextmanager
def explaining_memory(hint: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        texts = "can't allocate memory", "out of memory"  # the CPU's and MPS's are plain errors
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory and not any(text in str(error) for text in texts):
            raise
        raise InputError(f"the device ran out of memory\n  hint: {hint}") from None


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def peak_flops(device: torch.device) -> float | None:
    """The dense bf16 rate as the device's maker gives it, if that is known."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((1e12 * peak for model, peak in _PEAK_TFLOPS.items() if model in name), None)


def main_memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's large blocks back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
