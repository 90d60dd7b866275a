"""How a model is trained, sampled and scored. The defaults are the recipe of JiT and PixelU."""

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
    TimmName,
    unquoted,
)

SOLVER_NAMES = {"adams", "euler", "heun"}  # the runtime's `solver` decorator adds to these

Metric = Literal["fid", "sfid", "is", "precision", "recall", "fd_dinov2"]
Precision = Literal["auto", "fp32", "bf16"]
Kernels = Literal["torch", "triton"]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Floor = Annotated[Real, Field(gt=0, le=1)]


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


Switch = Annotated[Literal["auto", True, False], BeforeValidator(unquoted)]
Interval = Annotated[tuple[Share, Share], AfterValidator(_ordered)]

# Two ways to say one thing: setting either replaces an inherited other.
ALTERNATIVES = [("steps", "epochs"), ("warmup_steps", "warmup_epochs")]
# Fields of `train:` and `sample:` that change a result by rounding only.
HOW_IT_RUNS = {"compile", "kernels"}
# A run may resume with these changed. The data is compared by content, so its path may change.
HARMLESS = HOW_IT_RUNS | {"accumulation", "activation_checkpointing", "parallel", "workers"}
HARMLESS |= {"steps", "epochs", "max_minutes", "data", "skip_unreadable"}
HARMLESS |= {"val_data", "val_images", "val_every", "log_every", "tensorboard"}
HARMLESS |= {"sample_every", "score_every", "checkpoint_every", "keep_checkpoints"}


class Train(Checked):
    data: str | None = Field(None, coerce_numbers_to_str=True)
    """A data set's name or path."""
    val_data: str | None = Field(None, coerce_numbers_to_str=True)
    """For the validation loss. Without it, the data's own held-out split, or else the data."""
    skip_unreadable: bool = False
    """Name an image that cannot be read and take the next one, instead of stopping."""
    flip: Switch = "auto"
    """Mirror half of the images. `auto` does so unless they may hold writing: digits, IDX files."""
    seed: Natural = 0
    """For the weights, the order, the flips, the times and the noise."""

    init: str | None = Field(None, coerce_numbers_to_str=True)
    """A model or a run to take the first weights from, wherever name and shape agree."""
    freeze: Several[str] = ()
    """Nodes whose weights and buffers stay as they are, such as `embed` or `body.down[0]`."""

    steps: Count | None = None
    """Optimiser steps in all. Setting it replaces an inherited `epochs`, and the reverse."""
    epochs: Positive | None = None
    """Passes over the data."""
    max_minutes: Positive | None = None
    """Save and stop before one call has taken this long."""
    batch_size: Count = 1024
    """Images in each step, over all devices."""
    accumulation: Count = 1
    """How many parts each device takes its share of a batch in. More parts need less memory."""

    predict: Literal["x", "v", "noise"] = "x"
    """What the network's image outputs stand for."""
    time_mean: Real = -0.8
    """Of logit(t), which is normal."""
    time_std: NonNegative = 0.8
    """Of logit(t)."""
    noise_scale: Positive = 1.0
    """The noise's standard deviation."""
    floor: Floor = 0.05
    """The least 1 - t that an error is divided by."""
    label_dropout: Share = 0.1
    """The share of labels that become the null label."""
    losses: Annotated[dict[Name, AnyLoss], BeforeValidator(_with_flow)] = Field(
        default_factory=dict, validate_default=True
    )
    """The terms, by name. `flow`, an `mse` on the prediction, is there from the start."""

    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the linear layers' matrices inside blocks, and leaves the rest to AdamW."""
    lr: Positive = 2e-4
    """The rate after the warm-up."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` falls to `min_lr` at the last step, so its run cannot change its length later."""
    min_lr: NonNegative = 0.0
    """Where the cosine ends."""
    warmup_steps: Natural | None = None
    """The rate rises linearly over these."""
    warmup_epochs: NonNegative | None = None
    """The same, in passes over the data."""
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    """AdamW's."""
    weight_decay: NonNegative = 0.0
    """On matrices and tables, not on biases or gains."""
    grad_clip: NonNegative = 0.0
    """The largest norm of the whole gradient. 0 is off."""
    ema: Several[Decay] = (0.9999,)
    """A moving average of the weights is kept for each decay. Sampling uses the first."""

    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it. Weights and averages stay float32."""
    compile: Switch = "auto"
    """torch.compile on each block. `auto` does so when the run will repay it."""
    kernels: Kernels = "torch"
    """`triton` runs sparse attention in our own kernel. It needs CUDA, and is not bit-exact."""
    activation_checkpointing: bool = False
    """Compute each block again in the backward pass: a third more work, and far less memory."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """`fsdp` spreads the weights, the optimiser and the averages over the devices."""
    workers: Natural | None = None
    """Threads that read data for each device. Without it, as many as help."""

    log_every: Count = 100
    """Steps for each row of metrics.jsonl."""
    tensorboard: bool = False
    """Also log to the run's `tensorboard` folder."""
    val_every: Natural = 1_000
    """Steps between validation losses. The last step has one too, unless this is 0."""
    val_images: Count | None = None
    """How many, with fixed times and noise. Without it, eight batches, up to 512 images."""
    sample_every: Natural = 10_000
    """Steps between sample grids. With 0, only the last step has one. Each saves first."""
    score_every: Natural = 0
    """Steps between scores, as `score:` sets them up. Each saves first. 0 is never."""
    checkpoint_every: Count = 5_000
    """Steps between checkpoints."""
    keep_checkpoints: Count = 3
    """How many of the newest are kept."""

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
    solver: Annotated[str, AfterValidator(_solver)] = "adams"
    """`adams`, `euler`, `heun`, or your own. The papers' specs have 50 steps of `heun`."""
    steps: Count = 30
    """Even steps from t = 0 to 1. Each is one evaluation; Heun's are two, but for its last."""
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
    floor: Share = 0.0
    """The least 1 - t in v = (x - z) / (1 - t). With 0, a sample lands on the prediction."""
    precision: Precision = "auto"
    """As for training."""
    compile: Switch = "auto"
    """As for training."""
    kernels: Kernels = "torch"
    """As for training."""


class Score(Checked):
    reference: str | None = Field(None, coerce_numbers_to_str=True)
    """A data set, or a file of statistics. Without it, `train.data`."""
    reference_images: Count | None = None
    """Use only this many of a data set's images, drawn with a fixed seed."""
    samples: Annotated[Count, Field(le=10**7)] = 50_000
    """How many images to draw."""
    seed: Natural = 0
    """For their noise and, under ADM's protocol, their labels."""
    protocol: Literal["auto", "jit", "adm"] = "auto"
    """JiT's has even labels, ADM's random ones. `auto` is JiT's for a file of JiT's statistics."""
    metrics: Several[Metric] = ()
    """Without any, all that the protocol and reference support, and whose weights can be had."""
    inception_weights: str | None = None
    """torch-fidelity's Inception weights. Without it they are downloaded."""
    dinov2: TimmName = "vit_small_patch14_dinov2.lvd142m"
    """The network of `fd_dinov2`, by its name in timm."""
    dinov2_weights: str | None = None
    """Its weights. Without it they come from the Hugging Face Hub, or its cache."""
    dinov2_grid: Count = 16
    """It sees images at this many patches a side: 224 pixels for 16."""


SECTIONS: dict[str, type[Checked]] = {"train": Train, "sample": Sample, "score": Score}
