"""What must hold for a run to go on, and what it keeps from its start."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from chrf_jax.data import splits
from chrf_jax.data.dataset import Dataset
from chrf_jax.runs.folder import FolderTaken
from chrf_jax.runs.layout import TAXONOMY_FILE
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DATA_TABLES, DataSettings
from chrf_jax.settings.parts import Phase
from chrf_jax.settings.run import Settings, differences
from chrf_jax.training import fingerprints, recipe
from chrf_jax.training.request import Request
from chrf_jax.utils.errors import UserError, some

log = logging.getLogger(__name__)

# A run may be made longer. The data's fingerprint covers what the tables hold.
MAY_DIFFER = ".epochs", ".steps", *DATA_TABLES


class CannotResume(FolderTaken):
    def __init__(self, run: Run, cause: str) -> None:
        cure = "Undo that, or choose another --workdir."
        super().__init__(f"Cannot resume {run.folder}: {cause}.\n{cure}")


def read_data(data: DataSettings, run: Run, read: Callable[[DataSettings], Dataset]) -> Dataset:
    """Earlier releases read by other rules, so a run that one of them began keeps its own tree."""
    if "begun_in_format" in run.provenance and run.is_sound(TAXONOMY_FILE):
        return splits.found_as_in_training(run.training_data._replace(settings=data))
    return read(data)


def check_is_same_run(run: Run, asked: Settings, dataset: Dataset) -> None:
    all_changes = differences(run.settings.essentials(), asked.essentials())
    changes = [change for key, change in all_changes.items() if not key.endswith(MAY_DIFFER)]
    if changes:
        raise CannotResume(run, f"it was started with other settings ({'; '.join(changes)})")
    if run.provenance["data_fingerprint"] != dataset.fingerprint():
        if run.is_sound(TAXONOMY_FILE) and run.taxonomy != dataset.taxonomy:
            raise CannotResume(run, "the classes are no longer those of its taxonomy.csv")
        raise CannotResume(run, "the photos or their labels have changed")
    edited = fingerprints.edited_files(run, asked)
    if edited:
        raise CannotResume(run, f"{some(edited.values())} has changed since it began")


def on_stored_schedule(run: Run, asked: Settings, step: int) -> Settings:
    """The asked settings and length, with the learning rates that the run began with."""
    phases: list[Phase] = []
    start = 0
    for number, (old, new) in enumerate(zip(run.settings.phases, asked.phases, strict=True), 1):
        name = f"phase{number}"
        steps_done = min(max(step - start, 0), old.total_steps)
        if new.epochs < old.epochs:
            raise CannotResume(run, f"its {name} has {old.epochs} epochs, not {new.epochs}")
        if new.total_steps < steps_done:
            raise CannotResume(run, f"it is at step {step}, too far to shorten {name} so")
        if step > start + old.total_steps and new.total_steps != old.total_steps:
            log.warning("%s is over, so it keeps its length.", name)
            new = old
        if asked.train.schedule == "cosine" and new.total_steps > old.schedule_steps:
            cause = f"the cosine of its {name} ends at a rate of 0, so it cannot be longer"
            raise CannotResume(run, cause)
        phases.append(
            dataclasses.replace(
                old, epochs=new.epochs, steps=new.steps, total_steps=new.total_steps
            )
        )
        start += old.total_steps
    return dataclasses.replace(asked, phases=tuple(phases))


def provenance_of(run: Run, now: dict[str, Any], finished: bool) -> dict[str, Any]:
    """A run goes on under a later release, but then counts as the work of neither alone."""
    kept = run.provenance | {"recipe_changes": now["recipe_changes"]}
    sources = kept["source_fingerprint"].split("+")
    if now["source_fingerprint"] != sources[-1]:
        log.warning(
            "Another version of chrf_jax's code %s this run. To train with the present one from "
            "the start, choose another --workdir.",
            "trained" if finished else "began",
        )
        if not finished:
            kept["source_fingerprint"] = "+".join([*sources, now["source_fingerprint"]])
    return kept


def remark_on_kept_settings(
    resumed: Settings, request: Request, found: Dataset, dataset: Dataset
) -> None:
    """request: as it would start a new run, which may no longer be possible at all."""
    with contextlib.suppress(UserError):
        as_new = recipe.for_dataset(recipe.holding_out(request, found), dataset).essentials()
        kept = [
            f"{key} at {value!r}"
            for key, value in resumed.essentials().items()
            if as_new.get(key, value) != value
        ]
        if kept:
            log.warning("Unlike a new run with this command, this one keeps %s.", some(kept, 10))
