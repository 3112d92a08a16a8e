"""The one training loop: phases, logging, validation and checkpoints."""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from chrf_jax.backbones import weights
from chrf_jax.data.pipeline import Batch, Loader, Pipeline, preparation
from chrf_jax.evaluation import results
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.inference import devices, hosts
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods.method import Variables, initial, shapes
from chrf_jax.runs import checkpoints
from chrf_jax.settings.parts import Phase
from chrf_jax.training import closed_form, mixing, name_vectors, profiling
from chrf_jax.training.evaluator import Evaluator
from chrf_jax.training.meter import Meter, Row
from chrf_jax.training.metrics_log import MetricsLog
from chrf_jax.training.optimizer import make_optimizer, make_schedule
from chrf_jax.training.plan import Plan
from chrf_jax.training.step import State, make_train_step, trainable
from chrf_jax.utils import allocator
from chrf_jax.utils.progress import image_bar

log = logging.getLogger(__name__)

UNPROFILED_STEPS = 2  # the first ones are slower than the rest


class _Stopped(Exception):
    """All hosts have agreed to stop."""


class Outcome(NamedTuple):
    scored: ScoredPhotos | None  # None if the reported split has no photo that may be measured on
    new_visit: dict[str, Any] | None  # the accuracy to expect there, if it can be told
    weights: dict[str, float] | None = None  # that the features and the names were given


def train(plan: Plan, stop: threading.Event) -> Outcome | None:
    """Trains to the last step and answers on the reported split. None if asked to stop first."""
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(contextlib.closing(checkpoints.Writer(plan.run.folder)))
        metrics_log = None
        if hosts.is_first():
            metrics_log = MetricsLog(plan.run.folder, plan.step)
            stack.callback(metrics_log.close)
            metrics_log.write_settings(plan.settings.essentials(), _final_scores(plan))
        trainer = _Trainer(plan, writer, metrics_log, stop)
        try:
            return trainer.train()
        except _Stopped:
            log.info("Stopping at step %d. The same command resumes.", trainer.step)
            return None


def _final_scores(plan: Plan) -> list[str]:
    """Names the scores that the log ends with."""
    split = results.OUT_OF_FOLD if plan.reports_out_of_fold else plan.settings.train.report_split
    return [f"{split}/wap", *(f"{split}/top1/{level}" for level in plan.dataset.taxonomy.levels)]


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
        self.evaluator = Evaluator(plan, self._check_for_stop)
        self.step = plan.step
        self.saved_at = time.monotonic()
        self.name_vectors = name_vectors.for_all_hosts(plan) if plan.method.use_names else None

    def train(self) -> Outcome:
        variables = self._first_variables()
        cache = self.evaluator.cached_looks(variables, self.name_vectors, self.stop.is_set)
        hosts.wait()  # for as long as the slowest takes to fill its cache
        self._check_for_stop()
        if self.settings.fit == "ridge" and cache:
            return self._fit_in_closed_form(variables, cache)
        variables = self._take_steps(variables, cache)
        return Outcome(self._test(variables), new_visit=None)

    def _test(self, variables: Variables) -> ScoredPhotos | None:
        scored = self.evaluator.test(variables)
        if scored:
            self._log(self.step, self.evaluator.log_row(self.settings.report_split, scored))
        return scored

    def _take_steps(self, variables: Variables, cache: Loader | None) -> Variables:
        start = 0
        for number, phase in enumerate(self.plan.settings.phases, 1):
            if self.step < start + phase.total_steps:
                variables = self._train_phase(number, phase, start, variables, cache)
            start += phase.total_steps
            if self.step == start == self.plan.settings.calibration_step:
                self.evaluator.calibrate_on_validation(variables)
        return variables

    def _fit_in_closed_form(self, variables: Variables, cache: Loader) -> Outcome:
        """It counts as step 1. A run that stopped after that solves again, for its calibration.

        Only the first host solves, since each host's BLAS rounds in its own way.
        """
        fitted, out_of_fold, chosen = jax.device_get(variables), None, None
        if hosts.is_first():
            with contextlib.suppress(_Stopped):
                (fitted, _, _, chosen), out_of_fold = self._solve(fitted, cache)
        hosts.wait()
        self._check_for_stop()
        self.evaluator.load_calibrator()
        if out_of_fold:
            self._log(1, self.evaluator.log_row(results.OUT_OF_FOLD, out_of_fold))
        if not self.step:
            self.step = 1
            variables = self._replicated(lambda same: same, hosts.broadcast(fitted))
            self.writer.save(self.step, variables, {"step": self._step_on_devices()})

        if self.plan.reports_out_of_fold:
            return Outcome(out_of_fold, None, chosen)
        new_visit = results.top1(out_of_fold, self.plan.dataset.taxonomy) if out_of_fold else None
        return Outcome(self._test(variables), new_visit, chosen)

    def _solve(
        self, variables: Variables, cache: Loader
    ) -> tuple[closed_form.Solved, ScoredPhotos | None]:
        plan = self.plan
        solved = closed_form.solve(
            plan.method,
            variables,
            records=plan.records(plan.settings.phases[-1]),
            cache=cache,
            penalty=self.settings.ridge_penalty,
            seed=plan.settings.seed,
            after_batch=self._heed_stop,
            name_vectors=self.name_vectors,
        )
        trust = mixing.trust_in_names(solved.weights)
        return solved, self.evaluator.calibrate(solved.predictions, solved.records, True, trust)

    def _heed_stop(self) -> None:
        """For work that one host does alone."""
        if self.stop.is_set():
            raise _Stopped

    def _check_for_stop(self) -> None:
        if hosts.on_any([self.stop.is_set()])[0]:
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
        """start: the run's step at which the phase begins."""
        images = self.plan.settings.images
        method = self.plan.method.clone(freeze_trunk=phase.freeze_trunk, after_trunk=bool(cache))
        optimizer = make_optimizer(phase, self.settings)
        moments = self._replicated(optimizer.init, trainable(variables, method))  # fresh each phase
        if self.step > start:
            moments = self._restore("optimizer", moments)
        state = State(self._step_on_devices(), variables, moments)
        train_step = make_train_step(
            method,
            optimizer,
            self.mesh,
            brightness=images.brightness,
            saturation=images.saturation,
            deterministic=self.settings.deterministic,
        )

        # Each phase has random streams of its own, apart from that of the initial weights.
        seeds = np.random.SeedSequence([self.plan.settings.seed, number])
        key_seed, order_seed = seeds.generate_state(2) // 2
        key = self._replicated(jax.random.key, key_seed)
        pipeline = Pipeline(
            records=self.plan.records(phase),
            loader=cache or preparation(images, train=True),
            batch_size=phase.batch_size,
            threads=images.decoding_threads,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        shares = pipeline.training(int(order_seed), start=self.step - start)

        with contextlib.closing(shares), contextlib.closing(self._on_devices(shares)) as batches:
            first = next(batches)
            log.info("Compiling the training step of phase %d.", number)
            compiled = train_step.lower(state, *first.result(), key).compile()
            allocator.release_free_memory()
            # Any transfer that is not asked for by name would make the devices wait for the host.
            with jax.transfer_guard("disallow"):
                return self._run(
                    lambda state, batch: compiled(state, *batch, key),
                    state,
                    itertools.chain([first], batches),
                    number,
                    start,
                )

    def _on_devices(self, shares: Iterator[Batch]) -> Generator[Future, None, None]:
        """Each batch is sent off while the one before it is in use."""
        with ThreadPoolExecutor(1, "input") as thread:

            def send() -> Future:
                return thread.submit(lambda: devices.shard(next(shares), self.mesh))

            coming = send()
            while True:
                ready, coming = coming, send()
                yield ready

    def _run(
        self, step: Callable, state: State, batches: Iterator[Future], number: int, start: int
    ) -> Variables:
        phase = self.plan.settings.phases[number - 1]
        schedule, end = make_schedule(phase, self.settings), start + phase.total_steps
        size, photos = phase.batch_size, len(self.plan.records(phase))
        profile_from = min(self.step + UNPROFILED_STEPS, end - 1)
        bar = image_bar(f"Phase {number}", phase.total_steps * size, (self.step - start) * size)

        def write(at: int, row: Row) -> None:
            self._log(at, row)
            bar.set_postfix(epoch=row["epoch"], loss=row["loss"], refresh=False)

        meter = Meter(self.plan.dataset.taxonomy.levels, number, phase, write)
        with bar, contextlib.ExitStack() as profile:
            while self.step < end:
                if self.settings.profile_steps and self.step == profile_from:
                    meter.settle()
                    if hosts.is_first():
                        profile.enter_context(profiling.trace(self.plan.run.folder / "profile"))
                self.step += 1
                with jax.profiler.StepTraceAnnotation("train", step_num=self.step):
                    state, metrics = step(state, meter.wait_for(next(batches)))
                taken, row = self.step - start, None
                if self._logs_now() or taken == 1 or self.step == end:
                    rate = float(schedule(taken - 1))
                    row = {"phase": number, "epoch": taken * size / photos, "rate": rate}
                meter.add(self.step, metrics, row)
                bar.update(size)
                if self.settings.profile_steps == self.step - profile_from > 0:
                    meter.settle()
                    profile.close()
                validate = self._validation_due(taken * size, phase)
                if self._after_step(state, meter, validate, self.step == end):
                    raise _Stopped
        return state.variables

    def _logs_now(self) -> bool:
        return self.step % self.settings.log_every_steps == 0

    def _validation_due(self, images_done: int, phase: Phase) -> bool:
        period = (self.settings.validate_every_epochs or 0) * len(self.plan.dataset.splits["train"])
        unseen = bool(self.evaluator.validation) and not phase.with_validation
        return unseen and period > 0 and images_done % period < phase.batch_size

    def _after_step(self, state: State, meter: Meter, validate: bool, last: bool) -> bool:
        """Validates and saves, if it is time to. Tells whether the run is to stop."""
        stop = time_to_save = False
        # Agreeing makes hosts wait for each other, so they do it only when they log.
        if jax.process_count() == 1 or self._logs_now():
            minutes = (time.monotonic() - self.saved_at) / 60
            is_due = 0 < self.settings.checkpoint_every_minutes <= minutes
            stop, time_to_save = hosts.on_any([self.stop.is_set(), is_due])
        if validate and not stop:
            meter.settle()
            try:
                with jax.transfer_guard("allow"):  # it may have to compile
                    self._log(self.step, self.evaluator.validate(state.variables))
            except _Stopped:
                stop = True
        period = self.settings.checkpoint_every_steps
        if stop or time_to_save or last or (period and self.step % period == 0):
            meter.settle()  # a state that is not finite must not replace a good one
            self.plan.run.lock.check()
            if self.metrics_log:
                self.metrics_log.flush()
            with jax.transfer_guard("allow"):
                self.writer.save(self.step, state.variables, state.optimizer)
            self.saved_at = time.monotonic()
        return stop

    def _log(self, step: int, values: Row) -> None:
        if self.metrics_log:
            self.metrics_log.write(step, values)
