"""Checks every line of a study, and gives each run its folder."""

import contextlib
import dataclasses
import functools
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from chrf_jax import backbones
from chrf_jax.backbones import hub
from chrf_jax.data import sources, splits
from chrf_jax.data.benchmarks import BENCHMARKS
from chrf_jax.data.dataset import Dataset
from chrf_jax.inference.devices import UnevenBatch
from chrf_jax.methods import registry
from chrf_jax.runs import checkpoints
from chrf_jax.runs.folder import FolderTaken
from chrf_jax.runs.layout import RESULTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DataSettings
from chrf_jax.settings.run import INCIDENTAL, Settings
from chrf_jax.tools.study import setups
from chrf_jax.tools.study.lists import Line
from chrf_jax.training import fingerprints, preflight, recipe
from chrf_jax.training.request import Request
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Taxonomy

MANY = 10**6  # photos, where their number does not matter


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of a study."""

    line: Line
    seed: int
    folder: epath.Path

    @property
    def finished(self) -> bool:
        return Run(self.folder).has(RESULTS_FILE)

    def for_train(self) -> list[str]:
        """Gives the arguments of its `chrf train`."""
        own = [f"--config={self.line.config}", f"--workdir={self.folder}"]
        return [*own, f"--config.seed={self.seed}", *self._flags()]

    def for_study(self) -> str:
        """Gives the arguments of a study of this run alone, quoted for a shell."""
        name = self.folder.name.rpartition("-seed")[0]
        own = [self.line.config, f"--runs={self.folder.parent}", f"--seeds={self.seed}"]
        return shlex.join([*own, "--", f"--name={name}", *self._flags()])

    def _flags(self) -> list[str]:
        return [f"--config.{key}={value}" for key, value in self.line.overrides.items()]


class _Faults:
    """Collects the faults of all lines, so that a user can mend them in one go."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)  # by message

    @contextlib.contextmanager
    def of(self, line: Line) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._places[str(error)].append(line.place)

    def raise_any(self) -> None:
        told = [
            f"{some(dict.fromkeys(places), 1)}: {message}"
            for message, places in self._places.items()
        ]
        if told:
            raise UserError("\n".join(told))


@dataclasses.dataclass
class Planner:
    folder: epath.Path
    devices: int  # that share each batch
    reads_data: bool = True
    downloads: bool = True

    def __post_init__(self) -> None:
        if self.folder.is_file():
            raise UserError(f"{self.folder} is a file. Give --runs a folder.")
        self._stored = sorted(self.folder.iterdir()) if self.folder.exists() else []
        self._read_once = functools.cache(splits.found_for_training)

    def jobs(self, lines: Sequence[Line], seeds: Sequence[int]) -> list[Job]:
        """Gives them in the order of the lines, without repeats. Raises all faults at once."""
        faults = _Faults()
        asked: list[tuple[Line, Request]] = []
        namesakes = defaultdict(list)
        for line in lines:
            with faults.of(line):
                request = Request.of(line.config, line.overrides | {"seed": "0"})
                namesakes[_name(line, request)].append(request)
                asked.append((line, request))

        planned: dict[epath.Path, tuple[Job, Request]] = {}
        for line, request in asked:
            suffix = _suffix(request, namesakes[_name(line, request)])
            with faults.of(line):
                for seed in seeds:
                    job = Job(line, seed, self._folder(line, request, seed, suffix))
                    first_job, first_request = planned.setdefault(job.folder, (job, request))
                    if _setup(first_request) != _setup(request):
                        raise UserError(
                            f"It would share {job.folder} with {first_job.line.place}, which is "
                            "another run. Give each a --name of its own."
                        )
                    if first_job is job and not job.finished:
                        self._check(job, request)
        faults.raise_any()
        return [job for job, _ in planned.values()]

    def _folder(self, line: Line, request: Request, seed: int, suffix: str) -> epath.Path:
        """Finds a folder that holds this very run, or none.

        suffix: what sets the line apart from the study's other lines of its name.
        """
        name = _name(line, request)
        if suffix and not line.name:
            # It keeps the plain name if it began before the study had those other lines.
            begun = self._stored_run(name, seed)
            if not begun or self._changes(request, begun):
                name += suffix
        while stored := self._stored_run(name, seed):
            changes = self._changes(request, stored)
            only_length = all(key.endswith((".epochs", ".steps")) for key in changes)
            if not changes or (only_length and not suffix and not stored.has(RESULTS_FILE)):
                break
            if line.name:
                raise UserError(
                    f"{stored.folder} holds a run with another {some(changes)}. "
                    "Choose another --name, or another --runs."
                )
            name += setups.in_folder_name(changes, list(changes)[:2])
        return self.folder / f"{name}-seed{seed}"

    def _stored_run(self, name: str, seed: int) -> Run | None:
        """Gives a run of that name which has something to lose, with this seed if there is one."""
        pattern = rf"{re.escape(name)}-seed\d+"
        folders = [path for path in self._stored if re.fullmatch(pattern, path.name)]
        folders.sort(key=lambda path: path.name != f"{name}-seed{seed}")
        for run in map(Run, folders):
            if run.exists() and (run.has(RESULTS_FILE) or checkpoints.steps(run.folder)):
                return run
        return None

    def _changes(self, request: Request, run: Run) -> dict[str, Any]:
        """Gives the asked values that make it another run than the stored one, the user's first."""
        stored = run.settings
        asked = request.continuing(run)
        validation_photos = MANY if any(phase.with_validation for phase in stored.phases) else 0
        try:
            now = recipe.resolve(asked, run.taxonomy.ancestors, MANY, validation_photos)
        except UserError:  # these settings do not even suit its taxonomy
            return {key: request.values[key] for key in sorted(request.chosen - {"seed"})}
        old, new = setups.phases_merged([stored.essentials(), now.essentials()])
        for setup in old, new:
            setup |= {"seed": 0, "data.taxonomy": os.path.basename(setup["data.taxonomy"])}
        changed = [key for key in new if old.get(key) != new[key]]
        if _asks_for_same_epochs(asked, run):
            changed = [key for key in changed if not key.endswith(".epochs")]
        changed.sort(key=lambda key: key not in request.chosen)
        if changed:
            return {key: new[key] for key in changed}
        return _changed_code(now, run) or self._changed_data(now, run)

    def _changed_data(self, now: Settings, run: Run) -> dict[str, Any]:
        """Photos and labels can change under their names."""
        if not self._can_read(now.data) or (run.settings.data.root and not now.data.root):
            return {}
        try:
            dataset = splits.made(self._read(now.data), now.data, run.clusters or {})
        except UserError:  # a finished run needs no data
            return {}
        if dataset.fingerprint() == run.provenance["data_fingerprint"]:
            return {}
        for key in "data.root", "data.taxonomy":
            if now.values()[key] != run.settings.values()[key]:
                return {key: now.values()[key]}
        return {"data": dataset.fingerprint()[:6]}

    def _check(self, job: Job, request: Request) -> None:
        """Makes training's own checks, as far as the data and the weights can be had here."""
        request = dataclasses.replace(request, values=request.values | {"seed": job.seed})
        run = Run(job.folder)
        with _cures_for_a_study():
            asked, begun = preflight.check_without_data(request, run, self.devices)
            settings: Settings | None
            if self._can_read(asked.data):
                read = functools.partial(self._read_for_line, job.line)
                settings = preflight.check(request, run, self.devices, read).settings
            else:
                settings = _settings_without_data(asked)
        if settings and self.reads_data and not begun:
            for weights in backbones.parts(settings.model.pretrained):
                if weights and (self.downloads or weights.endswith(".safetensors")):
                    hub.weights_file(weights)

    def _can_read(self, data: DataSettings) -> bool:
        source = BENCHMARKS[data.name].source if data.name in BENCHMARKS else ""
        would_download = data.download or not (data.root or isinstance(source, str))
        return self.reads_data and (self.downloads or not would_download)

    def _read(self, data: DataSettings) -> Dataset:
        """Runs that only split the data differently read it once."""
        return self._read_once(dataclasses.replace(data, validation_share=0.0))

    def _read_for_line(self, line: Line, data: DataSettings) -> Dataset:
        try:
            return self._read(data)
        except UserError as error:
            if data.root:
                raise
            cure = f"In a study, pass --data={line.preset}=FOLDER, which reaches only that preset."
            raise UserError(f"{error}\n{cure}") from None


@contextlib.contextmanager
def _cures_for_a_study() -> Iterator[None]:
    """Training's checks name the flags of `chrf train`, and a study has others."""
    try:
        yield
    except UnevenBatch as error:
        raise UserError(f"{error.cause}\nUse --side_by_side, or add -- {error.flag}") from None
    except FolderTaken as error:
        cure = "A study has no --workdir: choose another --runs, or add -- --name=NAME"
        raise UserError(f"{error}\n{cure}") from None


def _name(line: Line, request: Request) -> str:
    """Gives the start of its folders' names."""
    if line.name:
        name = line.name
    elif "name" in line.overrides:  # which names the run, and not its folder
        name = Request.of(line.config).values["name"].replace(":", "-")
    else:
        name = re.sub("[:/]", "-", request.values["name"]) or "run"
    return name + setups.in_folder_name(request.values, line.swept)


def _setup(request: Request) -> dict[str, Any]:
    essential = {key: value for key, value in request.values.items() if key not in INCIDENTAL}
    return essential | {"data.root": sources.absolute(request.values["data.root"])}


def _suffix(request: Request, namesakes: Sequence[Request]) -> str:
    keys = setups.varying([_setup(each) for each in namesakes])
    return setups.in_folder_name(request.values, (key for key in keys if key in request.chosen))


def _asks_for_same_epochs(request: Request, run: Run) -> bool:
    """Resolved epochs cannot tell without the data, since few photos get more epochs."""
    stored = run.config.asked
    keys = [key for key in stored | request.values if key.endswith((".epochs", ".min_steps"))]
    return all(request.values.get(key) == stored.get(key) for key in keys)


def _changed_code(now: Settings, run: Run) -> dict[str, Any]:
    """Code and weights can change under their names."""
    source = fingerprints.of_source(now)
    edited = fingerprints.edited_files(run, now)
    if "model.pretrained" in edited:
        return {"weights": fingerprints.of_weights(now)[:6]}
    # An unfinished run goes on under a later release. So does one from before this fingerprint.
    comparable = run.has(RESULTS_FILE) and "weights_fingerprint" in run.provenance
    if edited or (comparable and not run.provenance["source_fingerprint"].endswith(source)):
        return {"code": source[:6]}
    return {}


def _settings_without_data(request: Request) -> Settings | None:
    """Resolves the request for a taxonomy that is at hand. Without one, checks its backbone."""
    taxonomy = _taxonomy_at_hand(request.data)
    if taxonomy:
        return recipe.resolve(request, taxonomy.ancestors, MANY, MANY)
    registry.find_backbone(request.values["model.backbone"])
    return None


def _taxonomy_at_hand(data: DataSettings) -> Taxonomy | None:
    if data.root and not data.taxonomy:  # the data brings its own
        return None
    shipped = "cub_4level" if data.name == "cub" else data.name
    try:
        return Taxonomy.read(data.taxonomy or shipped)
    except UserError:
        return None
