"""What training writes to the run folder, besides checkpoints and the log."""

from collections import defaultdict
from typing import Any

from chrf_jax.data import leaks
from chrf_jax.evaluation import results, selective
from chrf_jax.runs import checkpoints, layout
from chrf_jax.runs.config_file import ConfigFile
from chrf_jax.training.loop import Outcome
from chrf_jax.training.plan import Plan
from chrf_jax.utils import own_code


def is_finished(plan: Plan) -> bool:
    """A run that has lost a file is not, so the training command writes that file again."""
    if plan.step < plan.settings.total_steps:
        return False
    needed = {layout.RESULTS_FILE, *_descriptions(plan), *plan.run.checksums}
    if plan.held_out(plan.settings.train.report_split):
        needed.add(layout.PREDICTIONS_FILE)
    return all(map(plan.run.is_sound, needed))


def write_start(plan: Plan) -> None:
    """Also removes what training will outdate."""
    run = plan.run
    contents = {}
    if plan.step > plan.settings.calibration_step:  # their photos have since been learnt
        fitted = filter(run.wrote, [layout.CALIBRATION_FILE, layout.NOVELTY_FILE])
        contents = {name: run.read(name) for name in fitted}
    contents |= _descriptions(plan)
    if plan.has_photos:
        contents[layout.SIGNATURES_FILE] = _signatures(plan)

    for name in set(layout.WRITTEN_BY_TRAINING) - {*contents, "checkpoints", layout.METRICS_FILE}:
        (run.folder / name).unlink(missing_ok=True)
    checkpoints.set_aside(run.folder, after=plan.step)
    run.write(contents, _config(plan, plan.provenance, checksums={}))


def write_new_data_place(plan: Plan) -> None:
    plan.run.write({}, _config(plan, plan.run.provenance, plan.run.checksums))


def write_results(plan: Plan, outcome: Outcome, before: dict[str, Any] | None) -> None:
    scored = outcome.scored
    split: str = plan.settings.train.report_split
    photos = plan.dataset.splits.get(split, [])
    if plan.reports_out_of_fold:
        split = results.OUT_OF_FOLD
        ids = set(scored.ids if scored else ())
        photos = [record for record in plan.dataset.records() if record.id in ids]
    context = results.Context(
        step=plan.settings.total_steps,
        split=split,
        photos=photos,
        data_note=plan.provenance["data_note"],
        recipe_changes=plan.provenance["recipe_changes"],
    )
    taxonomy = plan.dataset.taxonomy
    measures = results.summarize(
        scored, taxonomy, context, selective.rule_for(plan.run.calibration)
    )
    # The user's own test photos say what to expect, and figures out of fold say the same.
    if plan.found.is_unsplit and not plan.reports_out_of_fold:
        measures["new_visit"] = outcome.new_visit
    measures["before"] = before
    if plan.method.use_names:
        without_photos = plan.provenance["training_photos"][-1].count(0)
        measures["names"] = {"classes_without_photos": without_photos, "weights": outcome.weights}
    plan.run.write(results.as_files(measures, scored, taxonomy, plan.run.training_photos))


def _config(plan: Plan, provenance: dict[str, Any], checksums: dict[str, str]) -> ConfigFile:
    asked, chosen = plan.request.to_store(), sorted(plan.request.chosen)
    return ConfigFile(plan.settings.values(), asked, chosen, provenance, checksums)


def _descriptions(plan: Plan) -> dict[str, bytes]:
    """The tree, the training photos, their near-duplicates, and the user's own code."""
    seen = plan.dataset.splits["train"] + plan.validation
    texts = {
        layout.TAXONOMY_FILE: plan.dataset.taxonomy.as_csv(),
        layout.SEEN_FILE: "".join(f"{record.digest}\n" for record in seen),
    }
    for key, spec in plan.settings.own_code().items():
        texts[f"{key}.py"] = own_code.source(spec)
    if plan.clusters is not None:
        members = defaultdict(list)
        for digest, cluster in sorted(plan.clusters.items()):
            members[cluster].append(digest)
        texts[layout.DUPLICATES_FILE] = "".join(f"{' '.join(each)}\n" for each in members.values())
    return {name: text.encode() for name, text in texts.items()}


def _signatures(plan: Plan) -> bytes:
    if plan.step and plan.run.is_sound(layout.SIGNATURES_FILE):
        return plan.run.read(layout.SIGNATURES_FILE)
    seen = leaks.with_given_groups(plan.dataset.splits["train"] + plan.validation, plan.found)
    return leaks.TrainingPhotos.of(seen, plan.thumbnails.of(seen)).to_bytes()
