"""The one training loop: phases, logging, validation and checkpoints."""

import contextlib
import dataclasses
import functools
import logging
import threading
import time
from typing import Any

import jax
import numpy as np

from chrf_jax.backbones import weights
from chrf_jax.base import allocator
from chrf_jax.base.progress import image_bar
from chrf_jax.data.dataset import Record
from chrf_jax.data.pipeline import Loader, Pipeline, preparation
from chrf_jax.evaluation import calibration, judging, metrics
from chrf_jax.evaluation.answers import Answers, Judge
from chrf_jax.inference import devices
from chrf_jax.inference.predictor import Predictor
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods.method import Variables, initial, shapes
from chrf_jax.runs import checkpoints
from chrf_jax.runs.folder import CALIBRATION_FILE, NOVELTY_FILE, Run, as_json
from chrf_jax.settings.parts import Phase
from chrf_jax.training import solving
from chrf_jax.training.meter import Meter
from chrf_jax.training.metrics_log import MetricsLog
from chrf_jax.training.optimizer import make_optimizer, make_schedule
from chrf_jax.training.plan import Plan
from chrf_jax.training.step import State, make_train_step, trainable

log = logging.getLogger(__name__)

FAMILIAR_PHOTOS = 500  # enough to tell the rarest 5% of them


class _Stopped(Exception):
    """All hosts have agreed to stop."""


def train(plan: Plan, stop: threading.Event) -> Answers | None:
    """Trains to the last step and answers on the reported split. None if asked to stop first."""
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(contextlib.closing(checkpoints.Writer(plan.run.folder)))
        metrics_log = None
        if devices.is_first_host():
            metrics_log = MetricsLog(plan.run.folder, plan.step)
            stack.callback(metrics_log.close)
        trainer = _Trainer(plan, writer, metrics_log, stop)
        try:
            return trainer.train()
        except _Stopped:
            log.info("Stopping at step %d. The same command resumes.", trainer.step)
            return None


class _Trainer:
    def __init__(
        self,
        plan: Plan,
        writer: checkpoints.Writer,
        metrics_log: MetricsLog | None,
        stop: threading.Event,
    ) -> None:
        self.plan, self.writer, self.metrics_log, self.stop = plan, writer, metrics_log, stop
        self.settings = plan.settings.train
        self.mesh = devices.make_mesh()
        self.predictor = Predictor(plan.settings, plan.method, self.mesh)
        fitted = Run(plan.run.folder).calibration  # as the first host has left it
        self.predictor.judge = self.predictor.judge._replace(calibration=fitted)
        self.step = plan.step
        self.saved_at = time.monotonic()
        self.meter = Meter(plan.dataset.taxonomy.levels)

    def train(self) -> Answers:
        plan, variables = self.plan, self._first_variables()
        reported = plan.dataset.splits[self.settings.report_split]
        needed = [*plan.dataset.splits["train"], *plan.validation, *reported]
        cache = self.predictor.trunk_cache(variables, needed, self.stop.is_set)
        self._check_for_stop()
        if self.settings.fit == "ridge" and cache:
            variables = self._solve(variables, cache)
        else:
            variables = self._take_steps(variables, cache)
            unseen = plan.settings.calibration_step == self.step and plan.validation
            known = (unseen or reported)[:: -(-len(unseen or reported) // FAMILIAR_PHOTOS)]
            predictions = self._predictions(variables, known)
            self._keep(
                judging.familiar_with(self.predictor.judge, predictions, known, unseen or reported)
            )
        return self.predictor.answer(variables, reported, self._check_for_stop)

    def _take_steps(self, variables: Variables, cache: Loader | None) -> Variables:
        start, validation = 0, self.plan.validation
        for number, phase in enumerate(self.plan.settings.phases, 1):
            if self.step < start + phase.total_steps:
                variables = self._train_phase(number, phase, start, variables, cache)
            start += phase.total_steps
            if self.step == start == self.plan.settings.calibration_step and validation:
                predictions = self._predictions(variables, validation)
                self._keep(judging.calibrated(self.predictor.judge, predictions, validation)[0])
                calibration.warn_if_unfounded(len(validation))
        return variables

    def _solve(self, variables: Variables, cache: Loader) -> Variables:
        """It counts as step 1. A run that stopped after that solves again, for its calibration."""
        plan, saved = self.plan, self.step
        solved = solving.solve(
            plan.method,
            jax.device_get(variables),
            plan.records(plan.settings.phases[-1]),
            cache,
            self.settings.ridge_penalty,
            plan.settings.seed,
            self._check_for_stop,
        )
        self.step, held_out = 1, (solved.predictions, solved.records)
        if solved.records:
            judge = judging.familiar_with(self.predictor.judge, *held_out)
            judge, answers = judging.calibrated(judge, *held_out)
            self._keep(judge)
            top1 = self._log_accuracy("out_of_fold", answers)
            shown = ", ".join(f"{level} {value:.1f}%" for level, value in top1.items())
            log.info("Right on the %d training photos, out of fold: %s.", len(answers.ids), shown)
        calibration.warn_if_unfounded(len(solved.records))
        if not saved:
            variables = self._replicated(lambda same: same, solved.variables)
            self.writer.save(self.step, variables, {"step": self._step_on_devices()})
        return variables

    def _predictions(self, variables: Variables, records: list[Record]) -> judging.Predictions:
        return functools.partial(
            self.predictor.predictions, variables, records, self._check_for_stop
        )

    def _keep(self, judge: Judge) -> None:
        self.predictor.judge = judge
        fitted = {CALIBRATION_FILE: judge.calibration, NOVELTY_FILE: judge.novelty}
        if devices.is_first_host():
            self.plan.run.write(
                {n: as_json(dataclasses.asdict(x), None) for n, x in fitted.items() if x}
            )

    def _check_for_stop(self) -> None:
        if devices.on_any_host([self.stop.is_set()])[0]:
            raise _Stopped

    def _step_on_devices(self) -> jax.Array:
        return self._replicated(lambda step: step, np.int32(self.step))

    def _first_variables(self) -> Variables:
        plan = self.plan
        if plan.step:
            log.info("Resuming %s from step %d.", plan.run.folder, plan.step)
            return self._restore("variables", shapes(plan.method))
        return self._replicated(
            lambda seed, pretrained: weights.graft(
                initial(plan.method, jax.random.key(seed)), pretrained
            ),
            plan.settings.seed,
            plan.pretrained,
        )

    def _replicated(self, function: Any, *arguments: Any) -> Any:
        whole = replicated(self.mesh)
        return jax.jit(function, in_shardings=whole, out_shardings=whole)(*arguments)

    def _restore(self, item: str, like: Any) -> Any:
        return checkpoints.restore(
            self.plan.run.folder, self.step, item, like, replicated(self.mesh)
        )

    def _train_phase(
        self, number: int, phase: Phase, start: int, variables: Variables, cache: Loader | None
    ) -> Variables:
        seed, images, records = (
            self.plan.settings.seed,
            self.plan.settings.images,
            self.plan.records(phase),
        )
        method = self.plan.method.clone(freeze_trunk=phase.freeze_trunk, after_trunk=bool(cache))
        optimizer, schedule = (
            make_optimizer(phase, self.settings),
            make_schedule(phase, self.settings),
        )
        moments = self._replicated(optimizer.init, trainable(variables, method))  # fresh each phase
        if self.step > start:
            moments = self._restore("optimizer", moments)
        state = State(self._step_on_devices(), variables, moments)
        # Each phase has streams of its own, apart from that of the initial weights.
        key_seed, order_seed = np.random.SeedSequence([seed, number]).generate_state(2) // 2
        key = self._replicated(jax.random.key, key_seed)
        batches = Pipeline(
            records,
            cache or preparation(images, train=True),
            phase.batch_size,
            images.threads,
            jax.process_index(),
            jax.process_count(),
        ).training(int(order_seed), self.step - start)
        train_step = make_train_step(
            method, optimizer, self.mesh, images.brightness, images.saturation
        )
        with contextlib.closing(batches):
            batch = devices.shard(next(batches), self.mesh)
            log.info("Compiling the training step of phase %d.", number)
            compiled = train_step.lower(state, *batch, key).compile()
            allocator.release_free_memory()
            total, done = (
                phase.total_steps * phase.batch_size,
                (self.step - start) * phase.batch_size,
            )
            self.meter.restart()
            with image_bar(f"Phase {number}", total, done) as bar:
                while done < total:
                    state, step_metrics = compiled(state, *batch, key)
                    self.step, done = self.step + 1, done + phase.batch_size
                    batch = devices.shard(next(batches), self.mesh)  # while the device works
                    self.meter.add(self.step, step_metrics, phase.batch_size)
                    if self._logs_now() or self.step == start + 1 or done == total:
                        rate = float(schedule(self.step - start - 1))
                        row = {"phase": number, "epoch": done / len(records), "rate": rate}
                        row |= self.meter.read()
                        self._log(row)
                        bar.set_postfix(epoch=row["epoch"], loss=row["loss"], refresh=False)
                    bar.update(phase.batch_size)
                    self._after_step(state, self._validation_due(done, phase), done == total)
        return state.variables

    def _logs_now(self) -> bool:
        return self.step % self.settings.log_every_steps == 0

    def _validation_due(self, images_done: int, phase: Phase) -> bool:
        period = (self.settings.validate_every_epochs or 0) * len(self.plan.dataset.splits["train"])
        unseen = bool(self.plan.validation) and not phase.with_validation
        return unseen and period > 0 and images_done % period < phase.batch_size

    def _after_step(self, state: State, validate: bool, last: bool) -> None:
        stop = timer = False
        # Agreeing makes hosts wait for each other, so they do it only when they log.
        if jax.process_count() == 1 or self._logs_now():
            due = (
                0 < 60 * self.settings.checkpoint_every_minutes <= time.monotonic() - self.saved_at
            )
            stop, timer = devices.on_any_host([self.stop.is_set(), due])
        if validate and not stop:
            try:
                self._validate(state.variables)
            except _Stopped:
                stop = True
        period = self.settings.checkpoint_every_steps
        if stop or timer or last or (period and self.step % period == 0):
            self.meter.check()  # a state that is not finite must not replace a good one
            if self.metrics_log:
                self.metrics_log.flush()
            self.writer.save(self.step, state.variables, state.optimizer)
            self.saved_at = time.monotonic()
        if stop:
            raise _Stopped

    def _validate(self, variables: Variables) -> None:
        answers = self.predictor.answer(variables, self.plan.validation, self._check_for_stop)
        self._log_accuracy("val", answers)

    def _log_accuracy(self, name: str, answers: Answers) -> dict[str, float]:
        scores = metrics.accuracy(answers.main, answers.labels, self.plan.dataset.taxonomy)
        top1 = {f"{name}/top1/{level}": value for level, value in scores["top1"].items()}
        self._log(top1 | {f"{name}/wap": scores["wap"]})
        return scores["top1"]

    def _log(self, values: dict[str, float]) -> None:
        if self.metrics_log:
            self.metrics_log.write(self.step, values)
