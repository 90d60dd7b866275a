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
    """The training data: a path, or a data set's name."""
    val_data: Annotated[str | None, Role.NONE] = Field(None, coerce_numbers_to_str=True)
    """The data for the validation loss. The default is the data's held-out split, or else its
    training images."""
    skip_unreadable: Annotated[bool, Role.NONE] = False
    """Report an image that cannot be read and use the next one, instead of stopping."""
    flip: Switch = "auto"
    """Random horizontal flips. `auto` turns them off for digits, IDX files, captions and
    vectors."""
    seed: Natural = 0
    """The seed for the initial weights, the data order, the flips, the times and the noise."""

    init: Annotated[str | None, Role.CONTENT] = Field(None, coerce_numbers_to_str=True)
    """A model or a run to initialise the weights from, wherever name and shape agree."""
    freeze: OneOrMany[str] = ()
    """Nodes whose weights and buffers stay as they are, such as `embed` or `body.down[0]`."""

    steps: Annotated[Count | None, Role.LENGTH] = None
    """The total number of optimiser steps. Setting it replaces an inherited `epochs`, and the
    reverse."""
    epochs: Annotated[Positive | None, Role.LENGTH] = None
    """Passes over the data."""
    max_minutes: Annotated[Positive | None, Role.NONE] = None
    """A time limit for each launch. The run saves and stops before it."""
    batch_size: Count = 1024
    """Images in each step, over all devices."""
    accumulation: Annotated[Count | Literal["auto"], WrapValidator(_auto_or), Role.NONE] = "auto"
    """Gradient accumulation: micro-batches per step on each device. `auto` is as few as fit."""

    process: Annotated[str, AfterValidator(known_process)] = "flow"
    """The diffusion process: `flow`, `mean_flow`, `edm`, or your own."""
    predict: Literal["x", "v", "noise"] = "x"
    """What the network predicts. `edm` has its own parametrisation."""
    times: Literal["logit_normal", "cosine"] = "logit_normal"
    """The distribution of t. `cosine` is HDiT's, which is noisier for images above 32 pixels."""
    time_mean: Real = -0.8
    """The mean of logit(t), which is normally distributed."""
    time_std: NonNegative = 0.8
    """The standard deviation of logit(t)."""
    noise_scale: Positive = 1.0
    """The noise's standard deviation."""
    floor: Floor = 0.05
    """The loss divides by 1 - t, clamped to at least this value."""
    label_dropout: Proportion = 0.1
    """The fraction of examples whose label and other droppable conditions are dropped, for CFG."""
    sigma_data: Positive = 0.5
    """`edm`: the images' standard deviation."""
    weighting: Literal["karras", "snr", "soft_min_snr"] = "karras"
    """`edm`: the loss's weight for each noise level."""
    instant_share: Proportion = 0.5
    """`mean_flow`: the fraction of examples whose two times are equal."""
    uniform_share: Proportion = 0.0
    """`mean_flow`: the fraction of examples whose two times are drawn uniformly."""
    max_guidance: Annotated[Real, Field(ge=1)] = 8.0
    """`mean_flow`: the largest scale that a model with a `guidance` input learns."""
    guidance_power: NonNegative = 1.0
    """`mean_flow`: the guidance scale w is drawn with a density proportional to w **
    -guidance_power."""
    losses: Annotated[dict[Name, AnyLoss], BeforeValidator(_with_flow)] = Field(
        default_factory=dict, validate_default=True
    )
    """The loss terms, by name. By default there is one, `flow`: an `mse` on the prediction."""

    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` trains the weight matrices of linear layers inside blocks, and leaves the rest to
    AdamW."""
    lr: Positive = 2e-4
    """The learning rate after the warm-up."""
    schedule: Literal["constant", "cosine", "cooldown"] = "constant"
    """The learning rate schedule. `cosine` decays over the whole run. `cooldown` is constant, and
    decays linearly at the end."""
    cooldown: Annotated[Real, Field(gt=0, le=1)] = 0.1
    """The fraction of the run that the cool-down takes."""
    min_lr: NonNegative = 0.0
    """The learning rate at the end of a `cosine` or `cooldown` schedule."""
    warmup_steps: Annotated[Natural | None, Role.LENGTH] = None
    """The length of the learning rate's linear warm-up, in steps."""
    warmup_epochs: Annotated[NonNegative | None, Role.LENGTH] = None
    """The length of the warm-up, in epochs."""
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    """AdamW's two betas."""
    weight_decay: NonNegative = 0.0
    """Weight decay on weight matrices and embedding tables, but not on biases or norm gains."""
    grad_clip: NonNegative = 0.0
    """Clip the global gradient norm to this value. 0 turns clipping off."""
    ema: OneOrMany[Decay] = (0.9999,)
    """An EMA of the weights is kept for each decay. Sampling uses the first."""
    ema_widths: OneOrMany[Width] = ()
    """Post-hoc EMA: the widths to track. With only `snapshot_every` set, they are 0.05 and 0.1."""
    snapshot_every: Count | None = None
    """Post-hoc EMA: steps between snapshots. With only `ema_widths` set, it is 5,000."""

    precision: Literal[Precision, "fp8"] = "auto"
    """`auto` is bf16 where the hardware has it. `fp8` also runs the blocks' matmuls in float8."""
    compile: Annotated[Switch, Role.NONE] = "auto"
    """Use torch.compile on each block, and on a GPU on each large module. `auto` does if the run is
    long enough to gain."""
    kernels: Annotated[Kernels, Role.NONE] = "auto"
    """On CUDA, `auto` adds our own kernels and CUDA graphs where they gain. `torch` has neither."""
    activation_checkpointing: Annotated[Switch, Role.NONE] = "auto"
    """Recompute each block in the backward pass. `auto` does if nothing else fits, or if that is
    faster than smaller micro-batches."""
    parallel: Annotated[Literal["auto", "ddp", "fsdp"], Role.NONE] = "auto"
    """`fsdp` shards the weights, the optimiser state and the EMAs. `auto` chooses it where memory
    is short."""
    workers: Annotated[Natural | None, Role.NONE] = None
    """The data loader's threads for each device. The default depends on the data and the cores."""

    log_every: Annotated[Count, Role.NONE] = 100
    """Steps between rows of metrics.jsonl."""
    tensorboard: Annotated[bool, Role.NONE] = False
    """Also log to the run's `tensorboard` folder."""
    wandb: Annotated[str | None, Field(pattern=r"^([^/]+/)?[^/]+$"), Role.NONE] = None
    """Also log to this project of Weights & Biases: `PROJECT` or `TEAM/PROJECT`."""
    val_every: Annotated[Natural, Role.NONE] = 1_000
    """Steps between validation losses. The last step has one too, unless this is 0."""
    val_images: Annotated[Count | None, Role.NONE] = None
    """The number of validation images. The default is eight batches, up to 512 images."""
    sample_every: Annotated[Natural, Role.NONE] = 10_000
    """Steps between sample grids. With 0, only the last step has one. Each also saves a
    checkpoint."""
    score_every: Annotated[Natural, Role.NONE] = 0
    """Steps between scores, which `score:` configures. Each also saves a checkpoint. 0 turns them
    off."""
    checkpoint_every: Annotated[Count, Role.NONE] = 5_000
    """Steps between checkpoints."""
    keep_checkpoints: Annotated[Count, Role.NONE] = 3
    """The number of recent checkpoints to keep."""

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
    """The number of solver steps. Each evaluates the model once. Heun's do so twice, except the
    last."""
    sigmas: Annotated[tuple[Positive, Positive], AfterValidator(_ordered)] = (0.01, 80.0)
    """`edm`: sigma_min and sigma_max of the Karras schedule, with rho = 7."""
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
    """The step of the guide's checkpoint or snapshot. The default is the newest."""
    guide_ema_width: Width | None = None
    """The guide's post-hoc EMA. Without it, a `guide_step` has the first tracked one, if any."""
    floor: Proportion = 0.0
    """In v = (x - z) / (1 - t), 1 - t is clamped to at least this. With 0, a sample ends at the
    predicted image."""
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
    """The number of images to sample, 10 or more."""
    seed: Natural = 0
    """The seed for the samples' noise and, under ADM's protocol, for their labels."""
    protocol: Literal["auto", "jit", "adm"] = "auto"
    """`jit` samples each class equally often, and `adm` draws the classes at random. `auto` is
    `jit` for a file of JiT's statistics."""
    metrics: OneOrMany[Metric] = ()
    """The metrics to compute. The default is all that the protocol and the reference support, and
    whose weights are available."""
    inception_weights: Annotated[str | None, Role.CONTENT] = None
    """torch-fidelity's Inception weights. Without it they are downloaded."""
    dinov2: TimmName = "vit_small_patch14_dinov2.lvd142m"
    """The network of `fd_dinov2`, by its name in timm."""
    dinov2_weights: Annotated[str | None, Role.CONTENT] = None
    """A file with DINOv2's weights. By default they come from the Hugging Face Hub, or its
    cache."""
    dinov2_grid: Count = 16
    """The side of DINOv2's input, in patches. 16 patches are 224 pixels."""
    ema: Decay | Literal["raw"] | None = None
    """Which of `train.ema` to score, or `raw`. Without it, the first."""
    ema_width: Width | None = None
    """Score the post-hoc EMA of this width instead."""
    search: Literal["cfg", "autoguidance"] | None = None
    """The guidance scale to search: its best value is found by the main metric, and then scored on
    fresh noise."""
    search_range: Annotated[tuple[Scale, Scale], AfterValidator(_ordered)] = (1.0, 5.0)
    """The range that `search` covers, in steps of 0.1."""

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
