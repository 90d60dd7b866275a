"""The hardware: which device to use, what it can do, and its memory."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from archspec import InputError
from archspec.estimate.devices import GIB, GPUS, Device, gpu_by_name, this_cpu


def pick_device(name: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    kinds = [kind for kind, is_there in present.items() if is_there]
    names = ["auto", *kinds, *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in names:
        raise InputError(
            f"there is no device `{name}` here\n  hint: choose from {', '.join(names)}"
        )
    return torch.device(kinds[0] if name == "auto" else name)


def is_out_of_memory(error: BaseException) -> bool:
    texts = "can't allocate memory", "out of memory"  # the CPU's and MPS's are plain errors
    is_plain = isinstance(error, RuntimeError) and any(text in str(error) for text in texts)
    return is_plain or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def oom_hint(hint: str | Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        text = hint if isinstance(hint, str) else hint()
        raise InputError(f"the device ran out of memory\n  hint: {text}") from None


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def known_gpu(device: torch.device) -> Device | None:
    return gpu_by_name(torch.cuda.get_device_name(device)) if device.type == "cuda" else None


def device_profile(device: torch.device) -> Device:
    """For the estimate. A GPU that it does not know gets the rates of a modest one."""
    if device.type != "cuda":
        return this_cpu(has_bf16(device))
    memory = torch.cuda.get_device_properties(device).total_memory / GIB
    return replace(known_gpu(device) or GPUS["rtx3090"], memory=memory)


def free_device_profile(device: torch.device) -> Device:
    """The device without the memory that is in use, as by a run that stops to draw samples."""
    if device.type != "cuda":
        return device_profile(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return replace(
        device_profile(device), memory=(torch.cuda.mem_get_info(device)[0] + cached) / GIB
    )


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's large blocks back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
