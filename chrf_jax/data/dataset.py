"""A data set: a taxonomy, and records in the splits `train`, `val` and `test`."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from chrf_jax.base.taxonomy import Names, Taxonomy
from chrf_jax.settings.data import DataSettings

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class ImageFile(Protocol):
    def read_bytes(self) -> bytes: ...


class Record(NamedTuple):
    id: str  # stable, and the same wherever the data set is stored
    image: ImageFile
    labels: tuple[int, ...]  # one a level, −1 where unknown
    byte_count: int = 0
    digest: str = ""  # of the image's bytes
    group: str = ""  # shared by the photos of one sequence, occurrence or observation


@dataclasses.dataclass(frozen=True)
class Dataset:
    taxonomy: Taxonomy
    splits: dict[str, list[Record]]
    origin: str = ""  # the `data.name` whose layout it had; prepared data does not tell

    @property
    def is_unsplit(self) -> bool:
        return not self.splits.get("test") and not self.splits.get("val")

    def records(self) -> Iterator[Record]:
        for records in self.splits.values():
            yield from records

    def paths(self, split: str = "") -> set[Names]:
        """What the photos are known as, in one split or in all."""
        records = self.splits.get(split, ()) if split else self.records()
        return set(map(self.taxonomy.path, {record.labels for record in records}))

    def with_splits(self, **splits: list[Record]) -> "Dataset":
        return dataclasses.replace(self, splits=self.splits | splits)

    def relabelled(self, taxonomy: Taxonomy, moves: Mapping[Names, Names]) -> "Dataset":
        """Moves photos from our paths to those of `taxonomy`, and leaves out all others."""
        labels = {self.taxonomy.labels(old): taxonomy.labels(new) for old, new in moves.items()}
        splits = {
            split: [r._replace(labels=labels[r.labels]) for r in records if r.labels in labels]
            for split, records in self.splits.items()
        }
        return Dataset(taxonomy, splits, self.origin)

    def fingerprint(self) -> str:
        """Covers the names, and each record's split, id, labels and bytes, but not its group."""
        digest = hashlib.sha256(self.taxonomy.as_csv().encode())
        for split, records in sorted(self.splits.items()):
            for record in records:
                digest.update(repr((split, record.id, record.labels, record.digest)).encode())
        return digest.hexdigest()[:16]


class Learnt(NamedTuple):
    """What a trained model remembers of its data."""

    settings: DataSettings
    taxonomy: Taxonomy
    fingerprint: str
    digests: set[str]  # of the training and validation photos
    clusters: Mapping[str, str]  # of near-duplicates, by digest
