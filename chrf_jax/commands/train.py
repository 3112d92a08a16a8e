"""`chrf train`"""

import argparse
import contextlib
import logging

from chrf_jax import recipe
from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.commands import runtime, settings
from chrf_jax.evaluation import results
from chrf_jax.inference import devices
from chrf_jax.runs import checkpoints
from chrf_jax.runs import folder as runs
from chrf_jax.training import loop
from chrf_jax.training.plan import Plan, make_plan

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    config = settings.from_flags(flags)
    runtime.join_hosts(flags)
    folder = files.absolute(flags.workdir or runs.default_workdir(config))
    with runtime.computing():
        plan = make_plan(config, runs.Run(folder))
        finished = plan.step == plan.total_steps and (folder / "results.json").exists()
        _check_hosts_agree(plan)  # so every host has read the folder before the first changes it
        if finished:
            log.info("%s is finished.", folder)
        else:
            with plan.run.locked() if devices.is_first_host() else contextlib.nullcontext():
                finished = _train(plan)
    if finished and devices.is_first_host():
        print(results.render(plan.run.read_json("results.json")), end="")


def _check_hosts_agree(plan: Plan) -> None:
    # The taxonomy's path may differ among hosts, and the fingerprint covers its content.
    data = {"data.taxonomy": plan.provenance["data_fingerprint"]}
    essentials = recipe.essentials(plan.config) | data
    if not devices.alike_on_all_hosts(repr((plan.step, essentials))):
        raise UserError(
            "The hosts differ in their settings, data or checkpoints.\n"
            "Give each the same command, with a --workdir that all share."
        )


def _train(plan: Plan) -> bool:
    folder, taxonomy = plan.run.folder, plan.dataset.taxonomy
    counts = ", ".join(f"{len(split)} {name}" for name, split in plan.dataset.splits.items())
    log.info("Photos: %s. Classes: %s. Run folder: %s", counts, taxonomy.class_counts, folder)
    if devices.is_first_host():
        if checkpoints.latest_step(folder) != plan.step:
            raise UserError(f"Another run has just changed {folder}. Give the command again.")
        plan.write()
    devices.wait_for_hosts()
    if devices.on_any_host([not plan.run.exists()])[0]:
        raise UserError(f"Not every host sees {folder}. Give a --workdir that all share.")
    answers = loop.train(plan)
    if answers and devices.is_first_host():
        notes = plan.provenance["data_note"], plan.provenance["recipe_changes"]
        split = plan.config.train.report_split
        summary = results.summarize(answers, taxonomy, plan.total_steps, split, *notes)
        results.save(folder, summary, answers, taxonomy)
    return answers is not None
