"""A whole run: its folder, the plan, the loop and the results."""

import contextlib
import functools
import itertools
import logging
import pathlib
import re
import threading
from collections.abc import Iterator

from etils import epath

from chrf_jax.data import remarks, splits
from chrf_jax.inference import hosts
from chrf_jax.runs import checkpoints
from chrf_jax.runs.folder import FolderTaken
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DATA_TABLES
from chrf_jax.training import before_and_after, loop, near_duplicates, preflight, run_files
from chrf_jax.training.plan import Plan, make_plan
from chrf_jax.training.request import Request
from chrf_jax.utils import files, own_code
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

StopRequests = contextlib.AbstractContextManager[threading.Event]


def train(
    request: Request, workdir: epath.PathLike | None, stop: StopRequests | None = None
) -> Plan | None:
    """Gives the finished run's plan, or None if the event that `stop` gives was set before that."""
    plan, latest_step = _plan_in(request, workdir) if workdir else _plan_in_default_folder(request)
    run = plan.run
    for spec in plan.settings.own_code().values():
        own_code.remember(spec)
    is_finished = run_files.is_finished(plan)
    data_has_moved = is_finished and plan.settings.data != run.settings.data
    _check_hosts_agree(plan)  # so every host has read the folder before the first changes it
    if is_finished and not data_has_moved:
        log.info("%s is finished.", run.folder)
        return plan

    with run.lock.held() if hosts.is_first() else contextlib.nullcontext():
        if hosts.is_first() and checkpoints.latest_step(run.folder) != latest_step:
            raise UserError(f"Another run has just changed {run.folder}. Give the command again.")
        if data_has_moved:
            if hosts.is_first():
                run_files.write_new_data_place(plan)
            log.info("%s is finished. It now looks for its data in the new place.", run.folder)
            return plan
        with stop or contextlib.nullcontext(threading.Event()) as stopping:
            return _train(plan, stopping)


def _plan_in(
    request: Request, folder: epath.PathLike, read: preflight.ReadData = splits.found_for_training
) -> tuple[Plan, int]:
    """Also gives the step of the latest checkpoint, as it was before planning."""
    run = Run(files.absolute(folder))
    if not hosts.share(run.folder):
        raise UserError(f"Not every host sees {run.folder}. Give a --workdir that all share.")
    latest_step = checkpoints.latest_step(run.folder)
    return make_plan(request, run, read), latest_step


def _plan_in_default_folder(request: Request) -> tuple[Plan, int]:
    """In the folder that holds this very run or, if none does, in a new one."""
    read = functools.cache(splits.found_for_training)
    *existing, new = hosts.from_first(lambda: list(_default_folders(request)))
    for folder in existing:
        with contextlib.suppress(FolderTaken):
            return _plan_in(request, folder, read)
    if existing:
        log.info("%s holds another run, so this one goes to %s.", existing[0], new)
    return _plan_in(request, new, read)


def _default_folders(request: Request) -> Iterator[str]:
    """Those of runs/NAME-seed0, runs/NAME-seed0-2 and so on that exist, and then a new one."""
    name = f"{request.values['name'].replace(':', '-') or 'run'}-seed{request.values['seed']}"
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d+))?")
    matches = (pattern.fullmatch(folder.name) for folder in pathlib.Path("runs").glob("*"))
    numbers = sorted(int(match[1] or 1) for match in matches if match)
    free = next(number for number in itertools.count(1) if number not in numbers)
    for number in *numbers, free:
        yield f"runs/{name}" if number == 1 else f"runs/{name}-{number}"


def _check_hosts_agree(plan: Plan) -> None:
    # These paths may differ among hosts, and the fingerprint covers their content.
    tables = dict.fromkeys(DATA_TABLES, plan.provenance["data_fingerprint"])
    if not hosts.agree_on(repr((plan.step, plan.settings.essentials() | tables))):
        raise UserError(
            "The hosts differ in their settings, data or checkpoints.\n"
            "Give each the same command, with a --workdir that all share."
        )


def _train(plan: Plan, stop: threading.Event) -> Plan | None:
    if plan.has_photos and near_duplicates.are_yet_to_be_found(plan):
        regrouped = near_duplicates.split_anew(plan, stop)
        if not regrouped:
            log.info("Stopping at step 0. The same command resumes.")
            return None
        plan = regrouped
        _check_hosts_agree(plan)
    if plan.settings.data.keep_groups:
        remarks.on_groups(plan.found, plan.dataset, plan.clusters)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in plan.dataset.splits.items())
    log.info(
        "Photos: %s. The run's folder is %s", counts if plan.has_photos else "none", plan.run.folder
    )

    if hosts.is_first():
        run_files.write_start(plan)
    _wait_for_first_host(plan)
    outcome = loop.train(plan, stop)
    before = before_and_after.measure(plan, outcome.scored) if outcome else None
    if outcome and hosts.is_first():
        run_files.write_results(plan, outcome, before)
    _wait_for_first_host(plan)
    return plan if outcome else None


def _wait_for_first_host(plan: Plan) -> None:
    hosts.wait()
    hosts.look_again(plan.run.folder / "checkpoints")
