"""Frozen networks from other libraries: vision transformers from timm, and LPIPS."""

import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
lazy import timm
lazy from torchmetrics.functional.image import lpips
lazy from torchvision.models import get_model_weights

from archspec import InputError
from archspec.spec.diagnostics import error_summary
from archspec_runtime.data.hub import limit_hub_timeout
from archspec_runtime.store.torch_files import BLANK_BYTES, read_torch_file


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
        limit_hub_timeout()
        try:
            with _timm_source(weights_file) as source:
                net: Any = timm.create_model(
                    name, True, pretrained_cfg_overlay=source, num_classes=0
                )
        except Exception as error:  # from the network, the cache or the file: each has its own
            origin = weights_file or f"https://huggingface.co/timm/{name}"
            raise InputError(f"cannot load {name} from {origin} ({error_summary(error)})") from None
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


@contextmanager
def _timm_source(weights_file: str | None) -> Iterator[dict[str, Any] | None]:
    if not weights_file:
        yield None
        return
    path = Path(weights_file).expanduser()
    with NamedTemporaryFile(suffix=".pth") as copy:
        if path.suffix != ".safetensors" and not zipfile.is_zipfile(path):  # torch's old format
            torch.save(read_torch_file(path), path := Path(copy.name))
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - BLANK_BYTES, 0))
            if not any(stream.read()):
                raise InputError("it ends in zeros, as a half-copied file does")
        # Some of timm's entries expect JAX's format, whatever the file is.
        yield {"file": str(path), "custom_load": path.suffix == ".npz"}


def lpips_network(backbone: Any) -> nn.Module:
    """Gives the distance of each pair of RGB images.

    The weights are read here: torchmetrics cannot read its own, and torchvision trusts any file.
    """
    model = {"vgg": "vgg16", "alex": "alexnet", "squeeze": "squeezenet1_1"}[backbone]
    url = get_model_weights(model).DEFAULT.url
    path = hub_file(url, url.removesuffix(".pth").rpartition("-")[2], "LPIPS's backbone")
    kind = lpips._NoTrainLpips  # imported here, and not under that device
    with torch.device("meta"):  # its classifier, which is never used, takes seconds to draw
        network = kind(pretrained=False, net=backbone, pnet_rand=True)
    network.scaling_layer = lpips.ScalingLayer()
    features = read_torch_file(path)
    linear = read_torch_file(Path(lpips.__file__).with_name("lpips_models") / f"{backbone}.pth")
    try:
        weights = {
            key: features[re.sub(r"slice(s\.)?\d+", "features", key)]
            for key in network.net.state_dict()
        }
        network.net.load_state_dict(weights, assign=True)
    except LookupError, TypeError, RuntimeError:
        raise InputError(f"{path} does not hold the weights of {model}; delete it") from None
    for number, layer in enumerate(network.lins):
        weight = linear[f"lin{number}.model.1.weight"]
        layer.load_state_dict({"model.1.weight": weight}, assign=True)
    return network.requires_grad_(False)


def hub_file(url: str, sha256: str, name: str) -> Path:
    """Where torch keeps this download, once it is there."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), sha256, sys.stderr.isatty())
        except (OSError, RuntimeError) as error:
            message = f"cannot download {name} ({error_summary(error)}); put {url} in {path.parent}"
            raise InputError(message) from None
    return path
