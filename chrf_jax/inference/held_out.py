"""The photos on which a stored run may be measured: none that it has as good as learnt from."""

import itertools
import logging

from chrf_jax.data import groups, leaks, signatures, splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.leaks import TrainingPhotos
from chrf_jax.data.pipeline import preparation
from chrf_jax.runs.layout import SIGNATURES_FILE
from chrf_jax.runs.run import Run
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)


def photos(run: Run, found: Dataset, dataset: Dataset, split: str = "test") -> list[Record]:
    """found: the data as it was read. dataset: the same, under the run's classes and splits."""
    data, records = run.settings.data, dataset.splits.get(split, [])
    is_own_data = dataset.fingerprint() == run.provenance["data_fingerprint"]
    learnt_validation = any(phase.with_validation for phase in run.settings.phases)
    if split == "train":
        return records
    if split == "val" and is_own_data and learnt_validation:
        return []
    if leaks.is_published(data.name, found) and (is_own_data or found.origin == data.name):
        return records
    # Training has looked for near-duplicates, and it counts its validation photos as seen.
    if is_own_data and (run.clusters is not None or split == "val"):
        return leaks.independent(dataset, split)

    seen = run.seen_digests
    learnt = [record for record in dataset.records() if record.digest in seen]
    training_photos = _training_photos(run) if records and seen and data.keep_groups else None
    if training_photos:
        as_given = leaks.with_given_groups(records, found)
        repeats = training_photos.repeated_by(as_given, preparation(run.settings.images, False))
        learnt += itertools.compress(records, repeats)
    is_near = groups.near_to(records, learnt)
    return [record for record, near in zip(records, is_near, strict=True) if not near]


def _training_photos(run: Run) -> TrainingPhotos | None:
    """If the run has kept no signatures, they are made from its data."""
    if SIGNATURES_FILE in run.checksums:
        return TrainingPhotos.from_bytes(run.read(SIGNATURES_FILE))
    root, learnt = run.settings.data.root, run.training_data
    try:
        if not root or not files.absolute(root).exists():
            raise UserError("Its data is not at hand.")
        found = splits.found_for(learnt, None)
        records = [r for r in splits.matched(learnt, found).records() if r.digest in learnt.digests]
    except UserError as error:
        log.warning("This run knows only exact copies of its training photos. %s", error)
        return None
    pictures = signatures.thumbnails(records, preparation(run.settings.images, False))
    return TrainingPhotos.of(leaks.with_given_groups(records, found), pictures) if records else None
