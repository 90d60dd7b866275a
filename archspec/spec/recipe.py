"""How a model is trained, sampled and scored. The defaults are the recipe of JiT and PixelU."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from archspec.spec.diagnostics import unknown
from archspec.spec.losses import AnyLoss
from archspec.spec.metrics import Metric
from archspec.spec.processes import known_process
from archspec.spec.values import (
    Count,
    Name,
    Natural,
    NonNegative,
    OneOrMany,
    Positive,
    Proportion,
    Real,
    StrictModel,
    TimmName,
    unquoted,
)

# The runtime's `solver` decorator adds to these.
SOLVER_NAMES = {"adams", "dpmpp_2m", "euler", "heun"}

Precision = Literal["auto", "fp32", "bf16"]
Kernels = Literal["auto", "torch", "triton"]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Scale = Annotated[Real, Field(ge=0, le=100)]
Floor = Annotated[Real, Field(gt=0, le=1)]
Width = Annotated[Real, Field(ge=0.005, le=0.28)]  # an even mean of the whole run has 0.289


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


def _auto_or(value: Any, validate: Callable[[Any], Any]) -> Any:
    """One error, where a union would give one for each of its members."""
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("expected `auto`, or a whole number from 1 up") from None


Switch = Annotated[Literal["auto", True, False], BeforeValidator(unquoted)]
Interval = Annotated[tuple[Proportion, Proportion], AfterValidator(_ordered)]

# Two ways to say one thing: setting either replaces an inherited other.
ALTERNATIVES = [("steps", "epochs"), ("warmup_steps", "warmup_epochs")]


class Role(Enum):
    """How a field bears on a result. One that declares no role matters by its value."""

    NONE = auto()  # not at all, or by rounding only
    CONTENT = auto()  # by what the file that it names holds
    LENGTH = auto()  # by the number of steps that it comes to


def fields_with(section: type[StrictModel], *roles: Role) -> set[str]:
    fields = section.model_fields.items()
    return {name for name, field in fields if any(role in field.metadata for role in roles)}


class Data(StrictModel):
    image: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """The column of images to learn, where there are several. `all` makes each file a sample."""
    label: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """The column of classes. `folder` takes the names of folders or archives, and `none` none."""
    white: Positive | None = None
    """The value of white in 16-bit and float images, such as 4095 for 12 bits."""


class Train(StrictModel):
    data: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """A data set's name or path."""
    val_data: Annotated[str | None, Role.NONE] = Field(None, coerce_numbers_to_str=True)
    """For the validation loss. Without it, the data's own held-out split, or else the data."""
    skip_unreadable: Annotated[bool, Role.NONE] = False
    """Name an image that cannot be read and take the next one, instead of stopping."""
    flip: Switch = "auto"
    """Mirror half of the images. `auto` does not for digits, IDX files, captions or vectors."""
    seed: Natural = 0
    """For the weights, the order, the flips, the times and the noise."""

    init: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """A model or a run to take the first weights from, wherever name and shape agree."""
    freeze: OneOrMany[str] = ()
    """Nodes whose weights and buffers stay as they are, such as `embed` or `body.down[0]`."""

    steps: Annotated[Count | None, Role.LENGTH] = None
    """Optimiser steps in all. Setting it replaces an inherited `epochs`, and the reverse."""
    epochs: Annotated[Positive | None, Role.LENGTH] = None
    """Passes over the data."""
    max_minutes: Annotated[Positive | None, Role.NONE] = None
    """Save and stop before one call has taken this long."""
    batch_size: Count = 1024
    """Images in each step, over all devices."""
    accumulation: Annotated[Count | Literal["auto"], WrapValidator(_auto_or), Role.NONE] = "auto"
    """Gradient accumulation: micro-batches per step on each device. `auto` is as few as fit."""

    process: Annotated[str, AfterValidator(known_process)] = "flow"
    """`flow`, `mean_flow`, `edm`, or your own: what is drawn, and what the network learns."""
    predict: Literal["x", "v", "noise"] = "x"
    """What the network's image outputs stand for. `edm` has its own rule."""
    times: Literal["logit_normal", "cosine"] = "logit_normal"
    """How t is drawn. `cosine` is HDiT's, which is noisier for images above 32 pixels."""
    time_mean: Real = -0.8
    """Of logit(t), which is normal."""
    time_std: NonNegative = 0.8
    """Of logit(t)."""
    noise_scale: Positive = 1.0
    """The noise's standard deviation."""
    floor: Floor = 0.05
    """The least 1 - t that an error is divided by."""
    label_dropout: Proportion = 0.1
    """The share of examples whose label and other droppable conditions are null."""
    sigma_data: Positive = 0.5
    """`edm`: the images' standard deviation."""
    weighting: Literal["karras", "snr", "soft_min_snr"] = "karras"
    """`edm`: the loss's weight for each noise level."""
    instant_share: Proportion = 0.5
    """`mean_flow`: the share of examples with a span of 0."""
    uniform_share: Proportion = 0.0
    """`mean_flow`: the share of examples whose two times are uniform."""
    max_guidance: Annotated[Real, Field(ge=1)] = 8.0
    """`mean_flow`: the largest scale that a model with a `guidance` input learns."""
    guidance_power: NonNegative = 1.0
    """`mean_flow`: a scale w is drawn with a density of w to the minus this."""
    losses: Annotated[dict[Name, AnyLoss], BeforeValidator(_with_flow)] = Field(
        default_factory=dict, validate_default=True
    )
    """The terms, by name. `flow`, an `mse` on the prediction, is there from the start."""

    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the linear layers' matrices inside blocks, and leaves the rest to AdamW."""
    lr: Positive = 2e-4
    """The rate after the warm-up."""
    schedule: Literal["constant", "cosine", "cooldown"] = "constant"
    """`cosine` falls over the whole run. `cooldown` is constant, and falls linearly at the end."""
    cooldown: Annotated[Real, Field(gt=0, le=1)] = 0.1
    """The share of the run that the cool-down takes."""
    min_lr: NonNegative = 0.0
    """Where the cosine or the cool-down ends."""
    warmup_steps: Annotated[Natural | None, Role.LENGTH] = None
    """The rate rises linearly over these."""
    warmup_epochs: Annotated[NonNegative | None, Role.LENGTH] = None
    """The same, in passes over the data."""
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    """AdamW's."""
    weight_decay: NonNegative = 0.0
    """On matrices and tables, not on biases or gains."""
    grad_clip: NonNegative = 0.0
    """The largest norm of the whole gradient. 0 is off."""
    ema: OneOrMany[Decay] = (0.9999,)
    """An EMA of the weights is kept for each decay. Sampling uses the first."""
    ema_widths: OneOrMany[Width] = ()
    """Post-hoc EMA: the widths to track. With only `snapshot_every` set, they are 0.05 and 0.1."""
    snapshot_every: Count | None = None
    """Steps between snapshots of those. With only `ema_widths` set, it is 5,000."""

    precision: Literal[Precision, "fp8"] = "auto"
    """`auto` is bf16 where the hardware has it. `fp8` also has the blocks' products in float8."""
    compile: Annotated[Switch, Role.NONE] = "auto"
    """torch.compile on each block, and on a GPU each large module. `auto`: if the run repays it."""
    kernels: Annotated[Kernels, Role.NONE] = "auto"
    """On CUDA, `auto` adds our own kernels and CUDA graphs where they gain. `torch` has neither."""
    activation_checkpointing: Annotated[Switch, Role.NONE] = "auto"
    """Compute each block again in the backward pass. `auto`: if that beats tiny micro-batches."""
    parallel: Annotated[Literal["auto", "ddp", "fsdp"], Role.NONE] = "auto"
    """`fsdp` shards the weights, the optimiser and the EMAs. `auto`: if memory calls for it."""
    workers: Annotated[Natural | None, Role.NONE] = None
    """Threads that read data for each device. Without it, as many as help."""

    log_every: Annotated[Count, Role.NONE] = 100
    """Steps for each row of metrics.jsonl."""
    tensorboard: Annotated[bool, Role.NONE] = False
    """Also log to the run's `tensorboard` folder."""
    wandb: Annotated[str | None, Field(pattern=r"^([^/]+/)?[^/]+$"), Role.NONE] = None
    """Also log to this project of Weights & Biases: `PROJECT` or `TEAM/PROJECT`."""
    val_every: Annotated[Natural, Role.NONE] = 1_000
    """Steps between validation losses. The last step has one too, unless this is 0."""
    val_images: Annotated[Count | None, Role.NONE] = None
    """How many, with fixed times and noise. Without it, eight batches, up to 512 images."""
    sample_every: Annotated[Natural, Role.NONE] = 10_000
    """Steps between sample grids. With 0, only the last step has one. Each saves first."""
    score_every: Annotated[Natural, Role.NONE] = 0
    """Steps between scores, as `score:` sets them up. Each saves first. 0 is never."""
    checkpoint_every: Annotated[Count, Role.NONE] = 5_000
    """Steps between checkpoints."""
    keep_checkpoints: Annotated[Count, Role.NONE] = 3
    """How many of the newest are kept."""

    @property
    def tracked_widths(self) -> tuple[float, ...]:
        return tuple(dict.fromkeys(self.ema_widths or (0.05, 0.1) * bool(self.snapshot_every)))

    def for_evaluation(self) -> Self:
        """Nothing is flipped or dropped. All runs get the same draws, which none trains on."""
        return self.model_copy(update={"seed": 2**63, "flip": False, "label_dropout": 0.0})

    @property
    def snapshot_interval(self) -> int:
        """0 for a run without post-hoc EMA."""
        return self.snapshot_every or 5_000 * bool(self.ema_widths)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for one, other in ALTERNATIVES:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"set `{one}` or `{other}`, not both")
        if self.accumulation != "auto" and self.accumulation > self.batch_size:
            raise ValueError(
                f"cannot cut a batch of {self.batch_size} into {self.accumulation} micro-batches"
            )
        return self


class Sample(StrictModel):
    solver: Annotated[str, AfterValidator(_solver)] = "adams"
    """`adams`, `dpmpp_2m`, `euler`, `heun`, or your own. JiT's specs have 50 steps of `heun`."""
    steps: Count = 30
    """From noise to the image. Each is one evaluation; Heun's are two, but for its last."""
    sigmas: Annotated[tuple[Positive, Positive], AfterValidator(_ordered)] = (0.01, 80.0)
    """`edm`: the least and the most noise. Its steps are even in the seventh root of these."""
    cfg: NonNegative = 1.0
    """The scale s of classifier-free guidance, null + s (conditional - null). 1 is none."""
    cfg_interval: Interval = (0.1, 1.0)
    """Guidance acts where low < t < high, and at t = 0 too if low is 0."""
    internal: NonNegative = 0.0
    """The scale s of internal guidance, x + s (x - early), on each branch before CFG."""
    internal_interval: Interval = (0.0, 1.0)
    """As `cfg_interval`, for internal guidance."""
    internal_output: Name = "early"
    """The output that holds the early prediction."""
    autoguidance: NonNegative = 1.0
    """The scale w of autoguidance, guide + w (model - guide). 1 is none."""
    autoguidance_interval: Interval = (0.0, 1.0)
    """As `cfg_interval`, for autoguidance."""
    guide: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """A smaller or less trained model, as a run or a file. Without it, the model's own run."""
    guide_step: Count | None = None
    """Which checkpoint or snapshot of that run is the guide. Without it, the newest."""
    guide_ema_width: Width | None = None
    """The guide's post-hoc EMA. Without it, a `guide_step` has the first tracked one, if any."""
    floor: Proportion = 0.0
    """The least 1 - t in v = (x - z) / (1 - t). With 0, a sample lands on the prediction."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it."""
    compile: Annotated[Switch, Role.NONE] = "auto"
    """As for training."""
    kernels: Annotated[Kernels, Role.NONE] = "auto"
    """As for training."""


GUIDE_FIELDS = {name for name in Sample.model_fields if name.startswith(("guide", "autoguidance"))}


class Score(StrictModel):
    reference: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """A data set, or a file of statistics. Without it, `train.data`."""
    reference_images: Count | None = None
    """Use only this many of a data set's images, drawn with a fixed seed."""
    samples: Annotated[Count, Field(le=10**7)] = 50_000
    """How many images to draw."""
    seed: Natural = 0
    """For their noise and, under ADM's protocol, their labels."""
    protocol: Literal["auto", "jit", "adm"] = "auto"
    """JiT's has even labels, ADM's random ones. `auto` is JiT's for a file of JiT's statistics."""
    metrics: OneOrMany[Metric] = ()
    """Without any, all that the protocol and reference support, and whose weights can be had."""
    inception_weights: Annotated[str | None, Role.CONTENT] = None
    """torch-fidelity's Inception weights. Without it they are downloaded."""
    dinov2: TimmName = "vit_small_patch14_dinov2.lvd142m"
    """The network of `fd_dinov2`, by its name in timm."""
    dinov2_weights: Annotated[str | None, Role.CONTENT] = None
    """Its weights. Without it they come from the Hugging Face Hub, or its cache."""
    dinov2_grid: Count = 16
    """It sees images at this many patches a side: 224 pixels for 16."""
    ema: Decay | Literal["raw"] | None = None
    """Which of `train.ema` to score, or `raw`. Without it, the first."""
    ema_width: Width | None = None
    """Score the post-hoc EMA of this width instead."""
    search: Literal["cfg", "autoguidance"] | None = None
    """Find this scale's best value by the first metric, and then score it on other noise."""
    search_range: Annotated[tuple[Scale, Scale], AfterValidator(_ordered)] = (1.0, 5.0)
    """Where to look, in steps of 0.1."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.ema is not None and self.ema_width:
            raise ValueError("set `ema` or `ema_width`, not both")
        return self


SECTIONS: dict[str, type[StrictModel]] = {
    "data": Data,
    "train": Train,
    "sample": Sample,
    "score": Score,
}
