"""How a model is trained and sampled. The defaults are the recipe of JiT and PixelU."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from archspec.spec.diagnostics import unknown
from archspec.spec.losses import AnyLoss
from archspec.spec.values import (
    Checked,
    Count,
    Name,
    Natural,
    NonNegative,
    Positive,
    Real,
    Several,
    Share,
)

SOLVER_NAMES = {"euler", "heun"}  # the runtime's `solver` decorator adds to these

Precision = Literal["auto", "fp32", "bf16"]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Floor = Annotated[Real, Field(gt=0, le=1)]


def _switch(value: Any) -> Any:
    return {"true": True, "false": False}.get(value, value) if isinstance(value, str) else value


def _ordered(interval: tuple[float, float]) -> tuple[float, float]:
    if interval[0] >= interval[1]:
        raise ValueError("an interval is [low, high], with low below high")
    return interval


def _with_flow(losses: Any) -> Any:
    """The term `flow` is always there, until its weight is set to 0."""
    return {"flow": {}, **losses} if isinstance(losses, dict) else losses


def _solver(name: str) -> str:
    if name not in SOLVER_NAMES:
        raise unknown("solver", name, sorted(SOLVER_NAMES), plugin=True)
    return name


Switch = Annotated[Literal["auto", True, False], BeforeValidator(_switch)]
Interval = Annotated[tuple[Share, Share], AfterValidator(_ordered)]

# Two ways to say one thing: setting either replaces an inherited other.
ALTERNATIVES = [("steps", "epochs"), ("warmup_steps", "warmup_epochs")]
# Text that is taken as written, even with a `$` in it.
PATHS = {"data", "weights_file"}
# A run may resume with these changed: they leave what each step computes as it is, up to rounding.
# The data is compared by content, so its path may change.
HARMLESS = {"steps", "epochs", "data", "accumulation", "compile", "keep_checkpoints"}
HARMLESS |= {"log_every", "sample_every", "checkpoint_every"}


class Train(Checked):
    data: str | None = Field(None, coerce_numbers_to_str=True)
    flip: Switch = "auto"
    seed: Natural = 0

    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Count = 1024
    accumulation: Count = 1

    predict: Literal["x", "v", "noise"] = "x"
    time_mean: Real = -0.8
    time_std: NonNegative = 0.8
    noise_scale: Positive = 1.0
    floor: Floor = 0.05
    label_dropout: Share = 0.1
    losses: Annotated[dict[Name, AnyLoss], BeforeValidator(_with_flow)] = Field(
        default_factory=dict, validate_default=True
    )

    lr: Positive = 2e-4
    schedule: Literal["constant", "cosine"] = "constant"
    min_lr: NonNegative = 0.0
    warmup_steps: Natural | None = None
    warmup_epochs: NonNegative | None = None
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    weight_decay: NonNegative = 0.0
    grad_clip: NonNegative = 0.0
    ema: Several[Decay] = (0.9999,)

    precision: Precision = "auto"
    compile: Switch = "auto"

    log_every: Count = 100
    sample_every: Natural = 10_000
    checkpoint_every: Count = 5_000
    keep_checkpoints: Count = 3

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for one, other in ALTERNATIVES:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"set `{one}` or `{other}`, not both")
        if self.accumulation > self.batch_size:
            raise ValueError(
                f"cannot cut a batch of {self.batch_size} into {self.accumulation} parts"
            )
        return self


class Sample(Checked):
    solver: Annotated[str, AfterValidator(_solver)] = "heun"
    steps: Count = 50
    cfg: NonNegative = 1.0
    cfg_interval: Interval = (0.1, 1.0)
    internal: NonNegative = 0.0
    internal_interval: Interval = (0.0, 1.0)
    internal_output: Name = "early"
    floor: Share = 0.05
    precision: Precision = "auto"
    compile: Switch = "auto"
