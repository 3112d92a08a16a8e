"""The run folder: all that is needed to resume, predict or audit."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import pathlib
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.data.dataset import Dataset, Learnt
from chrf_jax.evaluation.calibration import Calibration
from chrf_jax.settings import schema
from chrf_jax.settings.data import DataSettings

FORMAT_VERSION = 1
FUSION_FILE = "fusion.py"
CALIBRATION_FILE = "calibration.json"
SEEN_FILE = "seen_photos.txt"
CONTENTS = (
    *("taxonomy.csv", "checkpoints", "metrics.jsonl", "results.json", "predictions.csv"),
    *(FUSION_FILE, CALIBRATION_FILE, SEEN_FILE),
)


def default_workdir(config: ConfigDict) -> str:
    return f"runs/{config.name.replace(':', '-')}-seed{config.seed}"


def source_fingerprint() -> str:
    package = pathlib.Path(__file__).parents[1]
    sources = sorted(file for file in package.rglob("*.py") if file.parent != package / "configs")
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Run:
    folder: epath.Path

    @classmethod
    def open(cls, path: epath.PathLike) -> "Run":
        run = cls(files.absolute(path))
        if not run.exists():
            raise UserError(f"{run.folder} is not a run folder: it has no config.json.")
        return run

    def exists(self) -> bool:
        return (self.folder / "config.json").exists()

    def check_ownership(self) -> None:
        """Refuses a folder in which a new run would replace somebody's files."""
        if self.exists():
            if self.exported_step:
                raise UserError(f"{self.folder} is an export. Choose another --workdir.")
        elif taken := [name for name in CONTENTS if (self.folder / name).exists()]:
            raise UserError(
                f"{self.folder} is not a run folder, yet has {taken[0]}. Choose another --workdir."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out of a local folder. The lock dies with its holder."""
        with contextlib.ExitStack() as stack:
            if not files.is_remote(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.folder / ".chrf.lock", timeout=0))
                except filelock.Timeout:
                    raise UserError(
                        f"Another run is using {self.folder}. Stop it, or choose another --workdir."
                    ) from None
            yield

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        stored = self.read_json("config.json")
        if "format_version" not in stored:
            raise UserError(f"{self.folder} is not a run folder: its config.json is not ours.")
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.folder} was written by a newer chrf_jax. Upgrade to open it.")
        return stored

    @property
    def config(self) -> ConfigDict:
        """The resolved settings."""
        stored = {
            k: v for k, v in self._stored.items() if k not in ("format_version", "provenance")
        }
        return ConfigDict(stored | {"data": dataclasses.asdict(DataSettings()) | stored["data"]})

    @property
    def provenance(self) -> dict[str, Any]:
        """Versions, devices, fingerprints, and how the data and recipe differ from the paper's."""
        return self._stored["provenance"]

    @property
    def exported_step(self) -> int | None:
        """None unless this is an export."""
        return self.provenance.get("exported_step")

    @property
    def calibration(self) -> Calibration | None:
        fitted = (self.folder / CALIBRATION_FILE).exists()
        return Calibration(**self.read_json(CALIBRATION_FILE)) if fitted else None

    def write_calibration(self, calibration: Calibration) -> None:
        text = json.dumps(dataclasses.asdict(calibration), indent=2) + "\n"
        files.write_text(self.folder / CALIBRATION_FILE, text)

    @functools.cached_property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy.read(self.folder / "taxonomy.csv", separators=",")

    @property
    def seen_digests(self) -> set[str]:
        """Of the training and validation photos."""
        return set(files.read_text(self.folder / SEEN_FILE).split())

    @property
    def learnt(self) -> Learnt:
        data = schema.read(DataSettings, self.config.data.to_dict())
        return Learnt(data, self.taxonomy, self.provenance["data_fingerprint"], self.seen_digests)

    def write_data(self, dataset: Dataset) -> None:
        files.write_text(self.folder / "taxonomy.csv", dataset.taxonomy.as_csv())
        seen = [*dataset.splits["train"], *dataset.splits.get("val", ())]
        files.write_text(self.folder / SEEN_FILE, "".join(f"{r.digest}\n" for r in seen))

    @property
    def fusion_source(self) -> str:
        """The run's copy of the user's own fusion module, if it has one."""
        own = ".py:" in self.config.model.get("fusion", "")
        return files.read_text(self.folder / FUSION_FILE) if own else ""

    def write_config(self, config: ConfigDict, provenance: dict[str, Any]) -> None:
        stored = {"format_version": FORMAT_VERSION, **config.to_dict(), "provenance": provenance}
        files.write_text(self.folder / "config.json", json.dumps(stored, indent=2) + "\n")

    def read_json(self, name: str) -> dict[str, Any]:
        def with_tuples(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in pairs}

        try:
            return json.loads(files.read_text(self.folder / name), object_pairs_hook=with_tuples)
        except json.JSONDecodeError as error:
            raise UserError(f"{self.folder / name} is damaged: {error}.") from None
