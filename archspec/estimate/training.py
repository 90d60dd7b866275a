"""A training step's memory and time, and the plan by which it fits a device."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from archspec.estimate.auxiliary import LossCost, encoder_bytes, loss_extra
from archspec.estimate.cuda_graphs import can_use_cuda_graph
from archspec.estimate.devices import Device
from archspec.estimate.profile import Profile, profile
from archspec.estimate.timing import BACKWARD, Work
from archspec.graph.footprint import FLOAT, Mode
from archspec.graph.spec import Spec
from archspec.graph.ties import tied_prefixes
from archspec.graph.types import numel
from archspec.spec.processes import PROCESS_RULES, SHIPPED_PROCESSES

_WORTH_A_CHANGE = 0.9  # recomputing or sharding must bring a step's time below this share


@dataclass(frozen=True)
class StepPlan:
    """The recipe's fields of these names, with each `auto` settled."""

    accumulation: int = 1
    activation_checkpointing: bool = False
    parallel: str = "ddp"

    def __str__(self) -> str:
        count = f"{self.accumulation} micro-batch{'es' * (self.accumulation > 1)}"
        return count + ", with activation checkpointing" * self.activation_checkpointing


def extra_passes(spec: Spec) -> tuple[int, float]:
    """For each image: the process's passes without gradients, and those with a derivative."""
    if not PROCESS_RULES[spec.train.process].differentiates:
        return 0, 0
    return 1 + spec.learns_guidance, 1 - spec.train.instant_share


def training_flops(spec: Spec) -> float:
    """For one image, in the model's own products. Teachers and recomputation do not count."""
    plain, dual = extra_passes(spec)
    return 2 * spec.graph.cost.macs * (1 + BACKWARD + plain + 2 * dual)


def snapshot_bytes(spec: Spec, steps: float) -> int:
    """What post-hoc EMA keeps on the disk in a run of so many steps."""
    every, widths = spec.train.snapshot_interval, spec.train.tracked_widths
    return every and int(steps // every) * len(widths) * FLOAT * spec.graph.cost.params


def even_micro_batches(images: int, least: int) -> int:
    """At least so many; equal ones if that is near, since each size is compiled anew."""
    least = min(least, images)
    return next((n for n in range(least, 2 * least) if images % n == 0), least)


@dataclass(frozen=True)
class StepEstimate:
    """A step of `spec`'s recipe, on `devices` like `device`."""

    spec: Spec
    device: Device
    mode: Mode
    devices: int = 1

    @property
    def share(self) -> int:
        """The most images on one device."""
        return math.ceil(self.spec.train.batch_size / self.devices)

    @property
    def max_micro_batches(self) -> int:
        return max(1, self.spec.train.batch_size // self.devices)

    def batch_split_error(self) -> str:
        """Why the batch cannot be shared out, if it cannot."""
        recipe = self.spec.train
        count = 1 if recipe.accumulation == "auto" else recipe.accumulation
        if recipe.batch_size >= self.devices * count:
            return ""
        each = f"{count} micro-batches on each of {self.devices} devices"
        return f"cannot cut a batch of {recipe.batch_size} into {each}"

    def plan(self) -> StepPlan:
        """The fastest that fits, or else the smallest. What the recipe states is kept."""
        recipe = self.spec.train
        recompute, parallel = recipe.activation_checkpointing, recipe.parallel
        ways = product(
            ["ddp", "fsdp"][: self.devices] if parallel == "auto" else [parallel],
            [False, True] if recompute == "auto" else [recompute is True],
        )
        best, tried = None, []
        for sharding, recomputes in ways:
            plan = StepPlan(1, recomputes, sharding)
            count = recipe.accumulation
            plan = replace(
                plan, accumulation=self.fewest_micro_batches(plan) if count == "auto" else count
            )
            tried.append(plan)
            if not self.fits(plan):
                continue
            if not best or self.seconds(plan) < _WORTH_A_CHANGE * self.seconds(best):
                best = plan
            if best.accumulation == 1:
                break
        return best or min(tried, key=self.peak_bytes)

    def fewest_micro_batches(self, plan: StepPlan) -> int:
        """That fit, with the rest of `plan` as it is; or past which more would save nothing."""

        def peak(images: int) -> int:
            return self.peak_bytes(replace(plan, accumulation=math.ceil(self.share / images)))

        images, limit = self.share, max(self.device.usable_bytes, peak(1))
        while peak(images) > limit:
            images = min(images - 1, math.ceil(0.95 * images))
        count = even_micro_batches(self.share, math.ceil(self.share / images))
        return min(count, self.max_micro_batches)

    def fits(self, plan: StepPlan) -> bool:
        return self.peak_bytes(plan) <= self.device.usable_bytes

    def peak_bytes(self, plan: StepPlan) -> int:
        """Of the tensors on one device."""
        images, found = math.ceil(self.share / plan.accumulation), self._profile(plan)
        params, is_sharded = self.spec.graph.cost.params, self._is_sharded(plan)
        state, gradients = self._state_bytes(plan), FLOAT * found.trained
        batch, image = self.share * self._example_bytes, FLOAT * numel(self.spec.image)
        cast = self.mode.itemsize * (self.mode.itemsize < FLOAT and not is_sharded)
        gradients //= self.devices if is_sharded else 1

        def beside(activations: float, passed: float) -> float:
            """In the backward pass, where the weights that are still to come have their casts."""
            made = 1 if plan.accumulation > 1 else 1 - passed / max(params, 1)
            return batch + made * gradients + cast * passed + images * activations

        saved = sum(extra.saved for extra in self._losses)
        scratch = max(extra.scratch for extra in self._losses)
        encoding = encoder_bytes(self.spec)[1]
        peaks = [
            *(beside(size + 2 * image, passed) for size, passed in found.points),
            beside(found.kept + image + saved + scratch, params),
            beside(self._without_gradients(self.mode), params),
            batch + gradients + max(1.25 * self.share * image, encoding),  # making the next batch
        ]
        return int(max(state + max(peaks), FLOAT * params))

    def checkpoint_bytes(self, plan: StepPlan) -> int:
        """The weights, each EMA and the optimiser's state, which one rank holds while it saves."""
        frozen = self.spec.graph.cost.params - self._profile(plan).trained  # stored with each EMA
        return int(FLOAT * (self._state_values(plan) + self._emas * frozen))

    def validation_images(self, plan: StepPlan, held: int) -> int:
        """How many fit in an uncompiled pass without gradients, beside `held` that wait."""
        eager = replace(self.mode, is_compiled=False)
        each = self._inference(eager).peak + sum(e.saved + e.scratch for e in self._losses)
        fixed = self._state_bytes(plan) + self.mode.itemsize * self.spec.graph.cost.params
        free = self.device.usable_bytes - fixed - held * self._example_bytes
        return max(1, int(free / max(each, self._without_gradients(eager))))

    def seconds(self, plan: StepPlan) -> float:
        busy = self._work(plan).seconds(self.device, self.mode.itemsize, self.uses_cuda_graph(plan))
        # A ring sends the gradients twice. FSDP gathers and scatters as much per micro-batch.
        exchanges = plan.accumulation if self._is_sharded(plan) else 1
        sent = 2 * FLOAT * self._profile(plan).trained * (1 - 1 / self.devices) * exchanges
        return busy + sent / (1e9 * self.device.link)

    def uses_cuda_graph(self, plan: StepPlan) -> bool:
        """As a CUDA graph. A derivative is taken on only some examples, whose number varies."""
        process = self.spec.train.process
        is_fixed = process in SHIPPED_PROCESSES and not PROCESS_RULES[process].differentiates
        is_whole = self.devices == plan.accumulation == 1 and not plan.activation_checkpointing
        return (
            is_fixed
            and is_whole
            and self.waits_for_host(plan)
            and can_use_cuda_graph(
                self.spec.graph, self.spec.train, self.device, self.peak_bytes(plan)
            )
        )

    def waits_for_host(self, plan: StepPlan) -> bool:
        """Whether it is too small to keep a GPU busy."""
        return self._work(plan).waits_for_host(self.device, self.mode.itemsize)

    def _work(self, plan: StepPlan) -> Work:
        found, (plain, dual) = self._profile(plan), extra_passes(self.spec)
        images, params = self.share / plan.accumulation, self.spec.graph.cost.params
        part = sum((extra.work for extra in self._losses), found.work).on(images)
        if plain:
            part += self._inference(self.mode).work.on(plain * images)
            part += self._inference(self._dual).work.on(dual * images) * 2
        part += Work(traffic=5 * FLOAT * params)  # casts of the weights, and sums of gradients
        shards = self.devices if self._is_sharded(plan) else 1
        moved = FLOAT * found.trained * (8 + 3 * self._emas) / shards
        return part * plan.accumulation + Work(traffic=moved, launches=50)

    def _is_sharded(self, plan: StepPlan) -> bool:
        return plan.parallel == "fsdp" and self.devices > 1

    def _state_bytes(self, plan: StepPlan) -> float:
        """What stays from step to step."""
        graph, trained = self.spec.graph, self._profile(plan).trained
        blocks = [block.cost.params for block in graph.blocks]
        own = self._state_values(plan)
        if self._is_sharded(plan):  # whole: what is outside the blocks, and those in flight
            own = own // self.devices + 2 * (graph.cost.params - self._in_blocks)
            own += 3 * max(blocks, default=0)
        elif self.devices > 1:
            own += trained  # DDP's buckets
        teachers = sum(extra.params for extra in self._losses)
        return FLOAT * (own + teachers) + encoder_bytes(self.spec)[0] + self.device.workspace

    def _state_values(self, plan: StepPlan) -> float:
        trained = self._profile(plan).trained
        with_muon = min(self._in_blocks, trained) if self.spec.train.optimizer == "muon" else 0
        return self.spec.graph.cost.params + (2 + self._emas) * trained - with_muon

    def _without_gradients(self, mode: Mode) -> float:
        """The most bytes for each image in the process's own passes."""
        plain, dual = extra_passes(self.spec)
        if not plain:
            return 0
        passes = plain * self._inference(mode).peak, 2 * dual * self._inference(self._dual).peak
        return max(passes) + 6 * FLOAT * numel(self.spec.image)

    def _profile(self, plan: StepPlan) -> Profile:
        recomputes = plan.activation_checkpointing
        return profile(self.spec.graph, self._outputs, self.mode, recomputes, self._frozen)

    def _inference(self, mode: Mode) -> Profile:
        return profile(self.spec.graph, self._outputs, replace(mode, is_training=False))

    @property
    def _emas(self) -> int:
        return len(self.spec.train.ema) + len(self.spec.train.tracked_widths)

    @property
    def _dual(self) -> Mode:
        return replace(self.mode, is_compiled=False, has_kernels=False, is_dual=True)

    @cached_property
    def _in_blocks(self) -> int:
        graph = self.spec.graph
        return sum(graph.cost_at(block.path, block).params for block in graph.blocks)

    @cached_property
    def _outputs(self) -> frozenset[str]:
        return frozenset(loss.output for loss in self.spec.losses.values())

    @cached_property
    def _frozen(self) -> tuple[str, ...]:
        return tied_prefixes(self.spec.graph, self.spec.train.freeze)

    @cached_property
    def _losses(self) -> list[LossCost]:
        return [loss_extra(x, self.spec, self.mode.itemsize) for x in self.spec.losses.values()]

    @cached_property
    def _example_bytes(self) -> int:
        """An image and its noise, and each condition: twice if dropout makes a copy."""
        graph = self.spec.graph
        sizes = (numel(graph.inputs[n]) * (1 + o.droppable) for n, o in graph.origins.items())
        return FLOAT * (2 * numel(self.spec.image) + sum(sizes))
