"""Shapes with captions, a program that judges them, and a small text encoder."""

import itertools
from pathlib import Path

import numpy as np
import torch
from PIL import Image as Pillow
from PIL import ImageDraw
lazy import tokenizers
lazy import transformers

from archspec.files import write_rows

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 180, 30),
    "blue": (30, 60, 220),
    "gold": (230, 200, 30),
}
KINDS = list(itertools.product(COLOURS, ["circle", "square"], ["left", "right"]))
CAPTIONS = [f"a {colour} {shape} on the {side}" for colour, shape, side in KINDS]


def drawn(kind, x, y):
    colour, shape, side = kind
    picture, x = Pillow.new("RGB", (32, 32)), x + 16 * (side == "right")
    draw = getattr(ImageDraw.Draw(picture), "ellipse" if shape == "circle" else "rectangle")
    draw([x, y, x + 12, y + 12], fill=COLOURS[colour])
    return picture


def shapes(folder="shapes", count=16, **columns):
    """Each of `columns` gives a row's value from its number."""
    rng, rows = np.random.default_rng(0), []
    Path(folder).mkdir(parents=True, exist_ok=True)
    for n in range(count):
        drawn(KINDS[n % 16], rng.integers(1, 3), rng.integers(2, 17)).save(Path(folder, f"{n}.png"))
        more = {name: value(n) for name, value in columns.items()}
        rows.append({"file_name": f"{n}.png", "text": CAPTIONS[n % 16], **more})
    write_rows(Path(folder, "metadata.jsonl"), rows)
    return folder


def captions_of(images):
    """For each, the caption of the nearest of all images that `shapes` can draw."""
    places = list(itertools.product(range(1, 3), range(2, 17)))
    known = np.array([np.ravel(drawn(kind, *place)) for kind in KINDS for place in places], float)
    nearest = (np.square(known - image.ravel()).sum(1).argmin() for image in images)
    return [CAPTIONS[index // len(places)] for index in nearest]


def write_encoder(folder, seed=0):
    words = ["<pad>", "<unk>", *sorted({word for text in CAPTIONS for word in text.split()})]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(
        folder
    )
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        config = transformers.T5Config(vocab_size=len(words), **sizes)
        transformers.T5EncoderModel(config).save_pretrained(folder)
