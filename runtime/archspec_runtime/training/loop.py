"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import closing

from archspec import InputError
from archspec.estimate.training import training_flops
from archspec.launch import cores, ranks_on_node
from archspec_runtime.data.batches import Examples, Unreadable
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.store.checkpoints import checkpoint_path
from archspec_runtime.store.record import amend_start
from archspec_runtime.system.progress import progress
from archspec_runtime.system.stopping import Stopped, StopRequest
from archspec_runtime.training.evaluation import Evaluation
from archspec_runtime.training.memory import can_save_in_background
from archspec_runtime.training.metrics import Log, Meter, Row
from archspec_runtime.training.run import Run
from archspec_runtime.training.state import state_of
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
        evaluation: Evaluation,
    ) -> None:
        self.run, self.trainer, self.validation, self.meter = run, trainer, validation, meter
        self.ranks, self.recipe, self.saved_step = trainer.ranks, trainer.recipe, trainer.step
        self.evaluation, self.status = evaluation, ""
        self.ranks.first(self._open_log)

    def train(self, stop: StopRequest) -> None:
        trainer, recipe, steps = self.trainer, self.recipe, self.run.last_step
        examples = Examples(self.run.dataset, self.run.spec)
        batches = examples.batches(trainer.batch_ranges(), self.ranks.device, self._workers())
        with closing(batches), progress("training", steps, trainer.step) as update:
            while trainer.step < steps:
                started = time.monotonic()
                batch = self._next(batches, stop.is_due())
                self.meter.count("data_wait", time.monotonic() - started)
                self._advance(batch, stop)
                del batch  # or two would be on the device while the next is made
                is_validated = recipe.val_every > 0 and self._is_due(recipe.val_every)
                if is_logged := is_validated or self._is_due(recipe.log_every):
                    self.meter.progress()  # which waits for the device, and so belongs to the step
                self.meter.count("step_seconds", time.monotonic() - started)
                if is_logged:
                    self._log(is_validated)
                self._checkpoint(stop)
                update(trainer.step, self.status)

    def _advance(self, batch: Batch, stop: StopRequest) -> None:
        is_saved, plan = self.saved_step == self.trainer.step, self.trainer.plan
        try:
            self.meter.add(self.trainer.train_step(batch))
        except Exception:
            # A first step compiles, and a signal to the whole group ends the compiler too.
            if stop.signal is None or not is_saved:
                raise
            raise Stopped from None
        if self.trainer.plan != plan and self.ranks.is_main:
            amend_start(self.run.folder, vars(self.trainer.plan))

    def _checkpoint(self, stop: StopRequest) -> None:
        """Grids and scores are made from a checkpoint, so each brings one about."""
        step, evaluation = self.trainer.step, self.evaluation
        intervals = self.recipe.checkpoint_every, self.recipe.snapshot_interval
        if evaluation.is_due(step):
            evaluation.waiting[step] = checkpoint_path(self.run.folder, step)
            self._save(wait=True)
            self.trainer.optimizer.zero_grad()  # for their memory
            evaluation.run_pending(stop)
        elif step in self.run.kept_steps or any(map(self._is_due, intervals)):
            self._save(wait=step == self.run.last_step)

    def _is_due(self, every: int) -> bool:
        return self.trainer.schedule.is_due(self.trainer.step, every)

    def _next(self, batches: Iterator[Batch], wants_stop: bool) -> Batch:
        """The step's batch, once all ranks have theirs. A bad image costs no finished step."""
        batch = error = None
        try:
            self.run.check_save(wait=False)
            batch = None if wants_stop else next(batches)
        except InputError as caught:
            error = caught
        if self.ranks.any(batch is None):
            bad = self.ranks.all_gather(error.index if isinstance(error, Unreadable) else None)
            if indices := [index for index in bad if index is not None]:
                self.ranks.first(lambda: self.run.note_unreadable(indices[0]))
            self._end(error)
        assert batch is not None
        return batch

    def _end(self, error: InputError | None) -> None:
        self._save(wait=True)
        self.ranks.raise_on_all(error and InputError(f"{error}\nSaved step {self.trainer.step}."))
        raise Stopped

    def _log(self, is_validated: bool) -> None:
        try:
            validated = {"val_loss": self.validation.loss(self.trainer)} if is_validated else {}
        except InputError as error:
            return self._end(error)
        row = self.meter.row(self.recipe.batch_size)
        row["lr"] = self.trainer.schedule.lr(self.trainer.step)
        if peak := self.trainer.execution.peak_flops:
            flops = training_flops(self.run.spec) * row["images_per_second"]
            row["utilisation"] = round(flops / (peak * self.ranks.size), 4)
        self.ranks.first(lambda: self._write(row | validated))
        if self.run.study:  # which reports a validation loss of its own
            validated = {}
        losses = [
            f"loss {row['loss']:.4f}",
            *(f"validation loss {x:.4f}" for x in validated.values()),
        ]
        self.status = f"{', '.join(losses)} at step {self.trainer.step}"
        self.status += f"  {row['images_per_second']:,.0f} images/s"

    def _save(self, wait: bool) -> None:
        self.ranks.first(lambda: self.run.check_save(wait=True))
        if self.saved_step < self.trainer.step:
            wait = wait or not can_save_in_background(self.trainer.estimate, self.trainer.plan)
            progress, state = self.meter.progress(), state_of(self.trainer, copy=not wait)
            kept = set(self.evaluation.waiting.values())
            self.ranks.first(
                lambda: self.run.save(self.trainer, state, progress, self.log.rows, kept)
            )
            self.saved_step = self.trainer.step
        self.ranks.first(lambda: self.run.check_save(wait))

    def _open_log(self) -> None:
        self.run.record_start(self.trainer)
        self.log = Log(self.run.folder, self.trainer.step)
        self.evaluation.trackers = self.trackers = self.run.trackers(self.trainer.step)

    def _write(self, row: Row) -> None:
        self.log.write(row)
        self.trackers.write(row)

    def close(self) -> None:
        if self.ranks.is_main:
            self.trackers.close()

    def _workers(self) -> int:
        if self.recipe.workers is not None:
            return self.recipe.workers
        helpful = (
            16 if self.run.dataset.images.needs_decoding else 2 * (self.ranks.device.type != "cpu")
        )
        return max(0, min(helpful, cores() // ranks_on_node() - 1))
