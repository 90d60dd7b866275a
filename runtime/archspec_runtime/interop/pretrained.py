"""Frozen networks from other libraries: vision transformers from timm, and LPIPS."""

import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec import InputError


def as_rgb(images: Tensor) -> Tensor:
    """Grey is repeated, and alpha is dropped."""
    return images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)


class VisionTransformer(nn.Module):
    """A model of timm's that takes images in [-1, 1] of any size, and sees them on `grid`."""

    def __init__(self, name: str, weights_file: str | None, grid: tuple[int, int]) -> None:
        import timm

        super().__init__()
        if not timm.is_model(name) or not name.startswith(("vit_", "deit")):
            raise InputError(f"`{name}` is not a vision transformer that timm knows")
        if weights_file and not Path(weights_file).expanduser().is_file():
            raise InputError(f"there is no file {weights_file}")
        source = {"file": str(Path(weights_file).expanduser())} if weights_file else None
        try:
            net: Any = timm.create_model(name, True, pretrained_cfg_overlay=source, num_classes=0)
        except Exception as error:  # from the network, the cache or the file: each has its own
            origin = weights_file or f"https://huggingface.co/timm/{name}"
            raise InputError(f"cannot load {name} from {origin} ({gist(error)})") from None
        self.net: Any = net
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
        tokens = self.net.forward_features(F.interpolate(rgb, self.size, mode="bicubic"))
        return tokens[:, 0], tokens[:, self.net.num_prefix_tokens :]


def lpips_network(backbone: Any) -> nn.Module:
    """Gives the distance of each pair of RGB images. torchvision finds the backbone's weights."""
    from torchmetrics.image import LearnedPerceptualImagePatchSimilarity
    from torchvision.models import get_model_weights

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
