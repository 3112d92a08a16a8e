"""`chrf eval`"""

import argparse
import logging

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.commands import runtime
from chrf_jax.data import sources, splits
from chrf_jax.evaluation import calibration, decoding, results
from chrf_jax.inference import devices, trained
from chrf_jax.runs.folder import Run
from chrf_jax.training import build

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    decoding.check_confidence(flags.min_confidence)
    runtime.join_hosts(flags)
    opened = Run.open(flags.run)
    output = flags.output and files.absolute(flags.output)
    for name in ("results.json", "predictions.csv") if output else ():
        if (output / name).exists():
            raise UserError(f"{output / name} exists already. Choose another --output.")
    dataset = splits.for_run(opened.learnt, flags.data)
    if not dataset.splits.get(flags.split):
        raise UserError(f"The data has no {flags.split} photos of the run's classes.")
    if flags.split == "val" and any(phase.with_validation for phase in build.phases(opened.config)):
        log.warning("The run ends by training on its val photos, so they flatter it.")
    with runtime.computing():
        predictor, variables, step = trained.restore(opened)
        answers = predictor.answer(variables, dataset.splits[flags.split])
    if flags.min_confidence is not None:
        calibration.warn_if_unfounded(answers.calibration_photos)
    if devices.is_first_host():
        data_note = sources.shortfall(opened.config.data.name, dataset)
        summary = results.summarize(
            answers,
            opened.taxonomy,
            step,
            flags.split,
            data_note or opened.provenance["data_note"],
            opened.provenance["recipe_changes"],
            flags.min_confidence,
        )
        if output:
            results.save(output, summary, answers, opened.taxonomy)
        print(results.render(summary), end="")
