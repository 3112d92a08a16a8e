"""What a run asks of its model besides steps: validation, calibration, novelty and the test."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import calibration, metrics
from chrf_jax.evaluation.calibration import Calibration
from chrf_jax.evaluation.calibrator import Calibrator, HeldOut
from chrf_jax.evaluation.novelty import Novelty
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.inference import hosts
from chrf_jax.inference.cached_looks import CachedLooks
from chrf_jax.inference.jax_backend import JaxBackend
from chrf_jax.methods.method import Prediction, Variables
from chrf_jax.runs.config_file import as_json
from chrf_jax.runs.layout import CALIBRATION_FILE, NOVELTY_FILE, PROTOTYPES_FILE
from chrf_jax.training import subjects
from chrf_jax.training.meter import Row
from chrf_jax.training.plan import Plan

BATCHES_BETWEEN_CHECKS = 10  # on several hosts, where a check makes them wait for each other


class Evaluator:
    def __init__(self, plan: Plan, check_for_stop: Callable[[], None]) -> None:
        self.validation = plan.held_out("val")
        self._reported = plan.held_out(plan.settings.train.report_split)
        self._plan = plan
        self._check_for_stop = check_for_stop
        self._backend = JaxBackend(plan.settings, plan.method, {}, cache=plan.cache)
        self._uncalibrated = Calibrator(
            plan.method.ancestors, plan.method.main_output, plan.settings.model.decode
        )
        self.load_calibrator()

    def cached_looks(
        self, variables: Variables, name_vectors: np.ndarray | None, stop: Callable[[], bool]
    ) -> CachedLooks | None:
        """Fills the trunk's cache, if the recipe has one, and finds the photos' subjects."""
        self._backend.variables = variables
        needed = [*self._plan.dataset.splits["train"], *self._plan.validation, *self._reported]
        cache = self._backend.cached_looks(needed, stop)
        if not cache or not self._plan.settings.images.closer_look:
            return cache
        prototypes = subjects.learn(self._plan, cache, name_vectors, stop)
        if prototypes and hosts.is_first():
            self._plan.run.write({PROTOTYPES_FILE: prototypes.to_bytes()})
        self._backend.prototypes = prototypes
        return self._backend.cached_looks(needed, stop)

    def validate(self, variables: Variables) -> Row:
        """Gives the validation photos' accuracy, and their cross-entropy at each level."""
        predictions = list(self._predictions(variables, self.validation))
        scored = self._uncalibrated.score(predictions, self.validation)
        row = self.log_row("val", scored)
        losses = {}
        for index, level in enumerate(self._plan.dataset.taxonomy.levels):
            batches = [each.log_probs[self._plan.method.main_output][index] for each in predictions]
            loss = metrics.cross_entropy(np.concatenate(batches), scored.labels[:, index])
            losses[f"val/cross_entropy/{level}"] = loss
        return row | losses | {"val/loss": sum(losses.values())}

    def test(self, variables: Variables) -> ScoredPhotos | None:
        """None if the split that the run reports on has no photo that may be measured on."""
        if not self._reported:
            return None
        calibrator = dataclasses.replace(self._calibrator, prototypes=self._backend.prototypes)
        return calibrator.score(self._predictions(variables, self._reported), self._reported)

    def calibrate_on_validation(self, variables: Variables) -> None:
        if not self.validation:
            return
        predictions = list(self._predictions(variables, self.validation))
        if hosts.is_first():
            self.calibrate(lambda: predictions, self.validation, by_class=False)
        self.load_calibrator()

    def calibrate(
        self,
        held_out: HeldOut,
        records: Sequence[Record],
        by_class: bool,
        trust_in_names: float = 0.0,
    ) -> ScoredPhotos | None:
        """Fits the novelty and the probabilities, and stores them. Only the first host calls it."""
        calibration.warn_if_unfounded(len(records))
        if not records:
            return None
        calibrator = self._uncalibrated.fit_novelty(held_out, records, by_class, trust_in_names)
        calibrator, scored = calibrator.fit_calibration(held_out, records)
        assert calibrator.calibration and calibrator.novelty
        self._plan.run.write(
            {
                CALIBRATION_FILE: as_json(dataclasses.asdict(calibrator.calibration), None),
                NOVELTY_FILE: as_json(dataclasses.asdict(calibrator.novelty), None),
            }
        )
        return scored

    def load_calibrator(self) -> None:
        """As the first host has stored it. A shared folder may show another host an older state."""
        run, names = self._plan.run, [CALIBRATION_FILE, NOVELTY_FILE]
        stored = hosts.from_first(lambda: {n: run.read_json(n) for n in names if run.wrote(n)})
        self._calibrator = dataclasses.replace(
            self._uncalibrated,
            calibration=Calibration.from_json(stored.get(CALIBRATION_FILE)),
            novelty=Novelty(**stored[NOVELTY_FILE]) if NOVELTY_FILE in stored else None,
        )

    def log_row(self, name: str, scored: ScoredPhotos) -> Row:
        accuracy = metrics.accuracy(scored.main, scored.labels, self._plan.dataset.taxonomy)
        top1 = {f"{name}/top1/{level}": value for level, value in accuracy["top1"].items()}
        return top1 | {f"{name}/wap": accuracy["wap"]}

    def _predictions(self, variables: Variables, records: Sequence[Record]) -> Iterator[Prediction]:
        self._backend.variables = variables
        period = 1 if jax.process_count() == 1 else BATCHES_BETWEEN_CHECKS
        with contextlib.closing(self._backend.predict_records(records)) as predictions:
            for number, prediction in enumerate(predictions):
                yield prediction
                if number % period == 0:
                    self._check_for_stop()
