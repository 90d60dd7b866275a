"""Frozen networks from other libraries: vision transformers from timm, and LPIPS."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
lazy import timm
lazy from torchmetrics.image import LearnedPerceptualImagePatchSimilarity
lazy from torchvision.models import get_model_weights

from archspec import InputError


def as_rgb(images: Tensor) -> Tensor:
    """Grey is repeated, and alpha is dropped."""
    return images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)


class VisionTransformer(nn.Module):
    """A model of timm's that takes images in [-1, 1] of any size, and sees them on `grid`."""

    def __init__(
        self, name: str, weights_file: str | None, grid: tuple[int, int], antialias: bool = False
    ) -> None:
        super().__init__()
        if not timm.is_model(name) or not re.match(r"(vit|deit)\w*_patch\d", name):
            raise InputError(f"`{name}` is not a plain vision transformer that timm knows")
        if weights_file and not Path(weights_file).expanduser().is_file():
            raise InputError(f"there is no file {weights_file}")
        source = None
        if weights_file:  # some of timm's entries expect JAX's format, whatever the file is
            path = Path(weights_file).expanduser()
            source = {"file": str(path), "custom_load": path.suffix == ".npz"}
        try:
            net: Any = timm.create_model(name, True, pretrained_cfg_overlay=source, num_classes=0)
        except Exception as error:  # from the network, the cache or the file: each has its own
            origin = weights_file or f"https://huggingface.co/timm/{name}"
            raise InputError(f"cannot load {name} from {origin} ({gist(error)})") from None
        self.net: Any = net
        self.antialias = antialias
        patch = self.net.patch_embed.patch_size
        self.size = grid[0] * patch[0], grid[1] * patch[1]
        self.net.set_input_size(self.size)
        self.width: int = self.net.embed_dim
        self.mean, self.std = (
            nn.Buffer(torch.tensor(self.net.pretrained_cfg[key]).view(3, 1, 1))
            for key in ("mean", "std")
        )
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The first token, which stands for the image, and those of the patches."""
        rgb = (as_rgb(images) / 2 + 0.5 - self.mean) / self.std
        rgb = F.interpolate(rgb, self.size, mode="bicubic", antialias=self.antialias)
        tokens = self.net.forward_features(rgb)
        return tokens[:, 0], tokens[:, self.net.num_prefix_tokens :]


def lpips_network(backbone: Any) -> nn.Module:
    """Gives the distance of each pair of RGB images. torchvision finds the backbone's weights."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return LearnedPerceptualImagePatchSimilarity(backbone).net
    except Exception as error:  # as above
        model = {"vgg": "vgg16", "alex": "alexnet", "squeeze": "squeezenet1_1"}[backbone]
        url, folder = get_model_weights(model).DEFAULT.url, Path(torch.hub.get_dir(), "checkpoints")
        message = f"cannot load LPIPS's backbone ({gist(error)}); put {url} in {folder}"
        raise InputError(message) from None


def gist(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"
