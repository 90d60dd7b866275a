"""The training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from archspec import InputError
from archspec.launch import cores, ranks_on_node
from archspec_runtime.data.batches import Batch, Examples
from archspec_runtime.progress import progress
from archspec_runtime.scoring.model_scores import ModelScores
from archspec_runtime.training.metrics import Log, Meter
from archspec_runtime.training.preview import score_newest, write_preview
from archspec_runtime.training.run import Run
from archspec_runtime.training.stopping import Stopped, stopping_at_once
from archspec_runtime.training.trainer import Trainer
from archspec_runtime.training.validation import Validation


class Loop:
    """Every rank runs this in step with the others. Only the first writes files."""

    def __init__(
        self,
        run: Run,
        trainer: Trainer,
        validation: Validation,
        meter: Meter,
        scores: ModelScores | None,
    ) -> None:
        self.run, self.trainer, self.validation, self.meter = run, trainer, validation, meter
        self.ranks, self.recipe, self.saved_step = trainer.ranks, trainer.recipe, trainer.step
        self.scores, self.status = scores, ""
        self.ranks.first(self._open_log)

    def train(self, should_stop: Callable[[], bool]) -> None:
        trainer, recipe, steps = self.trainer, self.recipe, self.trainer.schedule.steps
        examples = Examples(self.run.dataset, self.run.spec)
        batches = examples.batches(trainer.spans(), self.ranks.device, self._workers())
        with closing(batches), progress("training", steps, trainer.step) as update:
            while trainer.step < steps:
                started = time.monotonic()
                batch = self._next(batches, should_stop())
                self.meter.count("data_wait", time.monotonic() - started)
                self.meter.add(trainer.advance(batch))
                is_validated = recipe.val_every > 0 and self._is_due(recipe.val_every)
                if is_logged := is_validated or self._is_due(recipe.log_every):
                    self.meter.progress()  # which waits for the device, and so belongs to the step
                self.meter.count("step_seconds", time.monotonic() - started)
                if is_logged:
                    self._log(is_validated)
                self._checkpoint()
                update(trainer.step, self.status)

    def _checkpoint(self) -> None:
        """Grids and scores are made from a checkpoint, so each brings one about."""
        recipe, folder, ranks = self.recipe, self.run.folder, self.ranks
        is_previewed = self._is_due(recipe.sample_every)
        scores = self.scores if self._is_due(recipe.score_every) else None
        if is_previewed or scores or self._is_due(recipe.checkpoint_every):
            self._save(wait=is_previewed or bool(scores))
        if is_previewed:
            ranks.first(lambda: write_preview(folder, ranks.device))
        if scores:
            with stopping_at_once(f"Saved step {self.trainer.step}, and stopped while scoring."):
                score_newest(scores)

    def _is_due(self, every: int) -> bool:
        step = self.trainer.step
        return step == self.trainer.schedule.steps or (every > 0 and step % every == 0)

    def _next(self, batches: Iterator[Batch], wants_stop: bool) -> Batch:
        """The step's batch, once all ranks have theirs. A bad image costs no finished step."""
        batch = error = None
        try:
            self.run.saved(wait=False)
            batch = next(batches)
        except InputError as caught:
            error = caught
        has_failed, must_stop = self.ranks.any(batch is None, wants_stop)
        if has_failed or must_stop:
            self._save(wait=True)
            saved = f"Saved step {self.trainer.step}."
            self.ranks.agree(error and InputError(f"{error}\n{saved}"))
            raise Stopped(f"{saved} The same command carries on from there.")
        assert batch is not None
        return batch

    def _log(self, is_validated: bool) -> None:
        row = self.meter.row(self.recipe.batch_size)
        row["lr"] = self.trainer.schedule.lr(self.trainer.step)
        if peak := self.trainer.execution.peak_flops:  # a backward pass costs two forward ones
            flops = 6 * self.run.spec.graph.cost.macs * row["images_per_second"]
            row["utilisation"] = round(flops / (peak * self.ranks.size), 4)
        if is_validated:
            row["val_loss"] = self.validation.loss(self.trainer)
        self.ranks.first(lambda: self.log.write(row))
        self.status = f"loss {row['loss']:.4f}  {row['images_per_second']:,.0f} images/s"

    def _save(self, wait: bool) -> None:
        self.ranks.first(lambda: self.run.saved(wait=True))
        if self.saved_step < self.trainer.step:
            progress, state = self.meter.progress(), self.trainer.state()
            self.ranks.first(lambda: self.run.save(self.trainer, state, progress, self.log.rows))
            self.saved_step = self.trainer.step
        self.ranks.first(lambda: self.run.saved(wait))

    def _open_log(self) -> None:
        self.run.describe(self.trainer)
        self.log = Log(self.run.folder, self.trainer.step, self.recipe.tensorboard)

    def _workers(self) -> int:
        if self.recipe.workers is not None:
            return self.recipe.workers
        helpful = 16 if self.run.dataset.needs_decoding else 2 * (self.ranks.device.type != "cpu")
        return max(0, min(helpful, cores() // ranks_on_node() - 1))
