"""Measures a trained model on every photo of a split."""

import logging

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.data import groups, sources, splits
from chrf_jax.data.dataset import Dataset
from chrf_jax.evaluation import hierarchy, results
from chrf_jax.evaluation.answering import Rule
from chrf_jax.inference import devices, duplicates
from chrf_jax.inference.trained import Trained
from chrf_jax.runs.folder import CLASSES_FILE, PREDICTIONS_FILE, RESULTS_FILE, Run, as_json

log = logging.getLogger(__name__)


def evaluate(
    run: Run, trained: Trained, data: str | None, split: str, rule: Rule | None, output: str | None
) -> results.Results:
    if split not in ("test", "val", "train"):
        raise UserError(f"split is '{split}', but must be test, val or train.")
    folder = files.absolute(output) if output else None
    for name in RESULTS_FILE, PREDICTIONS_FILE, CLASSES_FILE:
        if folder and (folder / name).exists():
            raise UserError(f"{folder / name} exists already. Choose another --output.")
    learnt, (predictor, variables, step) = run.learnt, trained
    found = splits.found_for(learnt, data)
    dataset = splits.matched(learnt, found)
    strangers, names = (
        splits.strangers(learnt, found, split) if predictor.judge.novelty else ([], [])
    )
    if not dataset.splits.get(split) and not strangers:
        raise UserError(f"The data has no {split} photos of the run's classes.")
    if split == "val" and any(phase.with_validation for phase in run.settings.phases):
        log.warning("The run ends by training on its val photos, so they flatter it.")

    answers, contents = None, {}
    summary: results.Results = {"step": step, "split": split, "examples": 0}
    if dataset.splits.get(split):
        if dataset.fingerprint() != learnt.fingerprint and learnt.settings.keep_groups:
            dataset = _with_near_duplicates(dataset, split, trained, learnt.digests)
        records = dataset.splits[split]
        seen = learnt.digests if split == "test" else set()  # it may have learnt the other splits
        near = groups.near_to(records, (r for r in dataset.records() if r.digest in seen))
        answers = predictor.answer(variables, records)
        data_note = (
            sources.shortfall(run.settings.data.name, dataset) or run.provenance["data_note"]
        )
        notes = data_note, run.provenance["recipe_changes"]
        summary = results.summarize(answers, run.taxonomy, step, split, *notes, rule, near)
    if strangers:
        theirs = predictor.answer(variables, strangers)
        measures = hierarchy.of_unknown_classes(theirs, answers, run.taxonomy, rule or Rule())
        summary["unknown_classes"] = {"names": names, **measures}
    if folder and devices.is_first_host():
        if answers:
            contents = results.as_files(summary, answers, run.taxonomy, run.training_photos)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (contents | {RESULTS_FILE: as_json(summary)}).items():
            files.write_bytes(folder / name, content)
    return summary


def _with_near_duplicates(
    dataset: Dataset, split: str, trained: Trained, seen: set[str]
) -> Dataset:
    """Among the split's photos, and those training photos whose features are at hand."""
    records = dataset.splits[split]
    cache = trained.predictor.trunk_cache(trained.variables, records)
    if not cache or all(record.group for record in records):
        return dataset
    learnt = [r for r in dataset.records() if r.digest in seen and cache.holds(r)]
    return groups.joined(dataset, duplicates.find([*records, *learnt], cache.grid))
