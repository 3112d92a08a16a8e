"""Measures a trained model on every photo of a split."""

import logging

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.data import sources, splits
from chrf_jax.evaluation import calibration, decoding, results
from chrf_jax.inference import devices
from chrf_jax.inference.trained import Trained
from chrf_jax.runs.folder import PREDICTIONS_FILE, RESULTS_FILE, Run

log = logging.getLogger(__name__)


def evaluate(
    run: Run,
    trained: Trained,
    data: str | None,
    split: str,
    min_confidence: float | None,
    output: str | None,
) -> results.Results:
    decoding.check_confidence(min_confidence)
    if split not in ("test", "val", "train"):
        raise UserError(f"split is '{split}', but must be test, val or train.")
    folder = files.absolute(output) if output else None
    for name in (RESULTS_FILE, PREDICTIONS_FILE) if folder else ():
        if folder and (folder / name).exists():
            raise UserError(f"{folder / name} exists already. Choose another --output.")
    dataset = splits.for_run(run.learnt, data)
    if not dataset.splits.get(split):
        raise UserError(f"The data has no {split} photos of the run's classes.")
    if split == "val" and any(phase.with_validation for phase in run.settings.phases):
        log.warning("The run ends by training on its val photos, so they flatter it.")
    answers = trained.predictor.answer(trained.variables, dataset.splits[split])
    if min_confidence is not None:
        calibration.warn_if_unfounded(answers.calibration_photos)
    data_note = sources.shortfall(run.settings.data.name, dataset) or run.provenance["data_note"]
    notes = data_note, run.provenance["recipe_changes"]
    summary = results.summarize(answers, run.taxonomy, trained.step, split, *notes, min_confidence)
    if folder and devices.is_first_host():
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in results.as_files(summary, answers, run.taxonomy).items():
            files.write_bytes(folder / name, content)
    return results.as_stored(summary)
