"""Texts to features, through a cache on the disk that all runs and ranks share."""

import hashlib
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor
lazy from transformers.utils import logging

from archspec import InputError
from archspec.files import cache_folder
from archspec.graph.canonical import digest
from archspec.spec.diagnostics import error_summary
from archspec_runtime.data.encoder import TextEncoder
from archspec_runtime.data.hashes import folder_hash
from archspec_runtime.data.hub import limit_hub_timeout
from archspec_runtime.diffusion.conditions import InputSpec
from archspec_runtime.system.progress import say

_PAGE = 2**14  # bytes


class CachedEncoder(TextEncoder):
    """An entry is found by the encoder's weights and the token ids, so none can be out of date."""

    def __init__(self, input_spec: InputSpec, device: torch.device) -> None:
        super().__init__(input_spec, device)
        self.name, content = (
            input_spec.encoder,
            hashlib.sha256(self.model.config.to_json_string().encode()),
        )
        for weight in self.model.state_dict().values():
            content.update(weight.cpu().contiguous().numpy())
        self.file = f"{content.hexdigest()[:32]}.sqlite"

    def __call__(self, texts: list[str]) -> Tensor:
        rows = self.token_ids(texts)
        keys = list(map(digest, rows))
        found: dict[str, Tensor] = {}
        with suppress(sqlite3.Error, OSError), closing(self._cache()) as cache:
            for key in dict.fromkeys(keys):
                for (value,) in cache.execute("SELECT value FROM features WHERE key = ?", [key]):
                    flat = torch.frombuffer(bytearray(value), dtype=torch.float32)
                    found[key] = flat.view(-1, self.width)
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in found}
        new = dict(zip(missing, self.features(list(missing.values())), strict=True))
        if entries := [(key, value.numpy().tobytes()) for key, value in new.items() if len(value)]:
            # A cache that is full, busy or cannot be written only costs time.
            with suppress(sqlite3.Error, OSError), closing(self._cache()) as cache, cache:
                cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", entries)
        found |= new
        return self.padded([found[key] for key in keys])

    def _cache(self) -> sqlite3.Connection:
        """It grows until it is as large as the disk's free space."""
        (folder := cache_folder("text")).mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / self.file, timeout=1)
        try:
            cache.execute(f"PRAGMA page_size = {_PAGE}")
            cache.execute(f"PRAGMA max_page_count = {shutil.disk_usage(folder).free // _PAGE + 1}")
            cache.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)")
        except sqlite3.Error:
            cache.close()
            raise
        return cache

    def report(self, texts: list[str], what: str) -> None:
        """Say how many of them the model will not get in full."""
        unknown, rows = self.tokenizer.unk_token_id, self.token_ids(texts)
        if unknown == self.tokenizer.eos_token_id:  # as CLIP's, which knows every byte
            unknown = None
        for problem, count in {
            f"are cut to {self.tokens} tokens": self.count_cut(texts),
            "are empty, which is the null condition": rows.count([]),
            f"hold characters that {self.name} does not know": sum(unknown in row for row in rows),
        }.items():
            if count:
                say(f"{count:,} of the {len(texts):,} {what} {problem}.")


def text_encoder(input_spec: InputSpec, device: torch.device) -> CachedEncoder:
    return _loaded(input_spec, device, folder_hash(Path(input_spec.encoder).expanduser()))


@lru_cache(maxsize=2)
def _loaded(input_spec: InputSpec, device: torch.device, content: str) -> CachedEncoder:
    logging.set_verbosity_error()
    limit_hub_timeout()
    try:
        encoder = CachedEncoder(input_spec, device)
        width = encoder.features([encoder.token_ids(["a"])[0][:1] * encoder.tokens])[0].shape[1]
    except Exception as error:  # from the network, the cache or a file: each has its own
        hint = "name a `transformers` model on the Hugging Face Hub, or a folder that holds one"
        message = f"cannot load the text encoder {input_spec.encoder} ({error_summary(error)})"
        raise InputError(f"{message}\n  hint: {hint}") from None
    if width != encoder.width:
        message = f"the input `{input_spec.name}` is {encoder.width} wide"
        message += f", but {input_spec.encoder} is {width}"
        raise InputError(f"{message}\n  hint: in the shipped specs, --set text_width={width}")
    return encoder
