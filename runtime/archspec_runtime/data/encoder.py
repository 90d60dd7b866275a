"""A frozen text encoder from `transformers`. Exported files carry a copy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from archspec.tuning import TEXTS_AT_ONCE
from archspec_runtime.diffusion.conditions import InputSpec, as_text_input


@contextmanager
def _quietly(log: Any) -> Iterator[None]:
    """transformers would draw a bar, and report a decoder's weights as unexpected."""
    verbosity, had_bar = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bar:
            log.enable_progress_bar()


class TextEncoder:
    """By its name on the Hugging Face Hub, or from a folder. No code of theirs is ever run."""

    def __init__(self, input_spec: InputSpec, device: torch.device) -> None:
        # transformers imports torchao where that is installed, which logs its own deprecated calls.
        logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
        import transformers as hf  # here, since it takes seconds and few models need it

        self.tokens, self.width, self.device = input_spec.shape[0], input_spec.shape[1] - 1, device
        name, safely = str(Path(input_spec.encoder).expanduser()), {"trust_remote_code": False}
        config = hf.AutoConfig.from_pretrained(name, **safely)
        has_encoder = type(config) in hf.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind: Any = hf.AutoModelForTextEncoding if has_encoder else hf.AutoModel
        options = {"dtype": torch.float32, "attn_implementation": "eager", **safely}
        with _quietly(hf.logging), torch.random.fork_rng([]):
            model, loading = kind.from_pretrained(name, output_loading_info=True, **options)
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {missing[0]}")
        self.model = getattr(model, "text_model", model).to(device).eval().requires_grad_(False)
        self.tokenizer: Any = hf.AutoTokenizer.from_pretrained(name, **safely)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids) + 1:
            raise ValueError("it has no tokenizer")

    def __call__(self, texts: list[str]) -> Tensor:
        return self.padded(self.features(self.token_ids(texts)))

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        """An empty text has none, and so is the null condition."""
        texts = [text.strip() for text in texts]
        ids = self.tokenizer(texts, truncation=True, max_length=self.tokens)["input_ids"]
        return [own if text else [] for text, own in zip(texts, ids, strict=True)]

    def count_cut(self, texts: list[str]) -> int:
        options = {"truncation": True, "max_length": self.tokens + 1}
        ids = self.tokenizer([text.strip() for text in texts], **options)["input_ids"]
        return sum(len(own) > self.tokens for own in ids)

    @torch.no_grad()
    def features(self, rows: list[list[int]]) -> list[Tensor]:
        """(tokens, width) for each row of ids, on the CPU. Equal rows are encoded once."""
        distinct = sorted({tuple(row) for row in rows if row}, key=lambda row: (len(row), row))
        found: dict[tuple[int, ...], Tensor] = {(): torch.zeros(0, self.width)}
        for start in range(0, len(distinct), TEXTS_AT_ONCE):
            part = distinct[start : start + TEXTS_AT_ONCE]
            ids = torch.tensor([[*row, *[-1] * (len(part[-1]) - len(row))] for row in part])
            ids = ids.to(self.device)
            with torch.autocast(self.device.type, enabled=False):
                output = self.model(input_ids=ids.clamp_min(0), attention_mask=(ids >= 0).long())
            states = zip(part, output.last_hidden_state.cpu(), strict=True)
            found |= {row: state[: len(row)] for row, state in states}
        return [found[tuple(row)] for row in rows]

    def padded(self, features: list[Tensor]) -> Tensor:
        whole = torch.zeros(len(features), self.tokens, self.width)
        for row, own in zip(whole, features, strict=True):
            row[: len(own)] = own
        lengths = torch.tensor([len(own) for own in features])
        return as_text_input(whole, torch.arange(self.tokens) < lengths[:, None])
