"""The kinds of loss that a recipe can attach to an output. The runtime computes them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, SerializeAsAny

from archspec.spec.diagnostics import unknown
from archspec.spec.values import (
    Name,
    NonNegative,
    Positive,
    Size,
    StrictModel,
    TimmName,
    register,
)

LOSSES: dict[str, type[Loss]] = {}


class Loss(StrictModel):
    """A term of the objective. Defining a subclass adds a `kind` to the recipe."""

    name: ClassVar[str]
    reads: ClassVar[Literal["image", "tokens"]] = "image"
    """What its output must be: an image like the prediction, or a grid of tokens."""

    kind: str = "mse"
    """One of the kinds below."""
    output: Name = "prediction"
    """The model's output that it reads."""
    weight: NonNegative = 1.0
    """0 switches it off."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.name = register(cls, LOSSES)


class Mse(Loss):
    """The mean square of r, the process's error. A flow's is (x_pred - x) / max(1 - t, floor)."""


class PseudoHuber(Loss):
    """The mean of sqrt(r² + c²) - c, for the same r as `mse`."""

    c: Positive = 0.3
    """The error at which it turns from square to linear."""


class Repa(Loss):
    """Minus the mean cosine between an output's tokens and a teacher's for the clean image."""

    reads = "tokens"

    teacher: TimmName = "vit_base_patch14_reg4_dinov2.lvd142m"
    """A vision transformer, by its name in timm."""
    weights_file: str | None = None
    """The teacher's weights. Without it they come from the Hugging Face Hub, or its cache."""
    grid: Size | None = None
    """The teacher's grid, to which the output is resized. Without it, the output's own."""
    spatial_norm: bool = False
    """iREPA: normalise the teacher's tokens over space, as (f - 0.8 mean) / (std + 1e-6)."""


class Lpips(Loss):
    """The learned perceptual distance between the predicted image and the clean one."""

    backbone: Literal["vgg", "alex", "squeeze"] = "vgg"


def _of_its_kind(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (kind := str(value.get("kind", "mse"))) not in LOSSES:
        raise unknown("loss", kind, LOSSES, plugin=True)
    return LOSSES[kind].model_validate(value)


AnyLoss = Annotated[SerializeAsAny[Loss], BeforeValidator(_of_its_kind)]
