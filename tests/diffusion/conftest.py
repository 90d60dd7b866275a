"""Small models with conditions."""

import pytest
from support import MICRO, randomised

import archspec
from archspec_runtime import save_model
from archspec_runtime.data.encoder import TextEncoder


@pytest.fixture
def spec(write, encoder):
    """A very small PixelU with these libraries."""

    def spec(libraries, more="", **changes):
        path = write(f"extends: [pixelu_tiny, {libraries}]\n{more}")
        return archspec.load(path, **MICRO, **(encoder if "text" in libraries else {}) | changes)

    return spec


@pytest.fixture
def model(spec):
    """With random weights, and saved as m.safetensors."""

    def model(*arguments, **changes):
        built = randomised(archspec.build(spec(*arguments, **changes))).eval()
        save_model(built, "m.safetensors")
        return built

    return model


@pytest.fixture
def encoded(monkeypatch):
    """How many texts each pass of an encoder has had."""
    counts, features = [], TextEncoder.features

    def counted(self, rows):
        counts.append(len({tuple(row) for row in rows if len(set(row)) > 1}))
        return features(self, rows)

    monkeypatch.setattr(TextEncoder, "features", counted)
    return counts
