"""A stored run or export: what its files mean."""

import contextlib
import functools
import json
import logging
from typing import Any

from chrf_jax.data.dataset import TrainingData
from chrf_jax.evaluation.calibration import Calibration
from chrf_jax.evaluation.novelty import Novelty
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.runs import layout, migration
from chrf_jax.runs.folder import RunFolder
from chrf_jax.utils import files, own_code
from chrf_jax.utils.taxonomy import Taxonomy

log = logging.getLogger(__name__)


class Run(RunFolder):
    @property
    def is_onnx(self) -> bool:
        return layout.ONNX_FILE in self.checksums

    @functools.cached_property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy.read(self.checked(layout.TAXONOMY_FILE), separators=",")

    @property
    def calibration(self) -> Calibration | None:
        if not self.wrote(layout.CALIBRATION_FILE):
            return None
        return Calibration.from_json(self.read_json(layout.CALIBRATION_FILE))

    @property
    def novelty(self) -> Novelty | None:
        if not self.wrote(layout.NOVELTY_FILE):
            return None
        return Novelty(**self.read_json(layout.NOVELTY_FILE))

    @property
    def prototypes(self) -> Prototypes | None:
        if not self.settings.images.closer_look:
            return None
        return Prototypes.from_bytes(self.read(layout.PROTOTYPES_FILE))

    @property
    def results(self) -> dict[str, Any]:
        """results.json, with every key that the present format has."""
        return migration.results(self.read_json(layout.RESULTS_FILE))

    @property
    def clusters(self) -> dict[str, str] | None:
        """Of near-duplicates, by digest. None if they were not looked for."""
        if not self.wrote(layout.DUPLICATES_FILE):
            return None
        if self.checksums.get(layout.DUPLICATES_FILE) == files.checksum(b""):
            return {}
        lines = [line.split() for line in self.read(layout.DUPLICATES_FILE).decode().splitlines()]
        return {digest: line[0] for line in lines for digest in line}

    @property
    def training_photos(self) -> list[list[int]] | None:
        """[level][class]: how many there were, if that was recorded."""
        return self.provenance.get("training_photos")

    @property
    def seen_digests(self) -> set[str]:
        """Of the training and validation photos."""
        return set(self.read(layout.SEEN_FILE).decode().split())

    @property
    def training_data(self) -> TrainingData:
        return TrainingData(
            settings=self.settings.data,
            taxonomy=self.taxonomy,
            fingerprint=self.provenance["data_fingerprint"],
            digests=self.seen_digests,
            clusters=self.clusters or {},
        )

    def metrics(self) -> list[dict[str, float]]:
        """The rows of the log, without any that a power cut has torn."""
        file = self.folder / layout.METRICS_FILE
        lines = file.read_bytes().splitlines() if file.exists() else []
        parsed = []
        for line in lines:
            with contextlib.suppress(ValueError):
                parsed.append(json.loads(line))
        rows = [row for row in parsed if isinstance(row, dict)]
        if len(rows) < len(lines):
            log.warning("%s is damaged. Only its whole lines are kept.", file)
        return rows

    def own_copies(self) -> dict[str, str]:
        """Each `model` setting that names a user's class, pointed at the run's copy of the file."""
        copies = {}
        for key, spec in self.settings.own_code().items():
            copy = self.runnable(f"{self.checked(f'{key}.py')}:{own_code.class_of(spec)}")
            own_code.check_trusted(copy)
            copies[f"model.{key}"] = copy
        return copies

    def runnable(self, spec: str) -> str:
        """A user's FILE.py:CLASS for this run, or a copy whose imports are brought up to date."""
        source = own_code.source(spec)
        migrated = migration.own_code(source, self.provenance)
        if migrated == source:
            return spec
        copy = files.cache_folder() / "migrated" / f"{files.checksum(migrated.encode())}.py"
        copy.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(files.absolute(copy), migrated)
        return f"{copy}:{own_code.class_of(spec)}"
