"""A data set: a taxonomy, and records in the splits `train`, `val` and `test`."""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from chrf_jax.settings.data import DataSettings
from chrf_jax.utils.boxes import Box
from chrf_jax.utils.taxonomy import Names, Taxonomy

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

# The least and the greatest value of a photo that has over 8 bits, and states no range.
Ends = tuple[float, float] | None


def split_in(name: str) -> str | None:
    """Gives the split that a name such as `instances_val2017` speaks of, if any."""
    words = re.findall("[a-z]+", name.lower().replace("trainval", "train"))
    return next((SPLITS[word] for word in words if word in SPLITS), None)


class ImageFile(Protocol):
    def read_bytes(self) -> bytes: ...


class Record(NamedTuple):
    """One photo with its labels."""

    id: str  # stable, and the same wherever the data set is stored
    image: ImageFile
    labels: tuple[int, ...]  # one a level, −1 where unknown
    byte_count: int = 0
    digest: str = ""  # of the image's bytes
    group: str = ""  # shared by the photos of one sequence, occurrence or observation
    source: int = 0  # which of several roots it comes from
    ends: Ends = None
    box: Box | None = None  # of the subject that the labels name, if the data gives one

    def with_box(self, box: Box | None) -> "Record":
        """Gives the record of one box in this photo, which has an id of its own."""
        if not box:
            return self
        return self._replace(id=f"{self.id}#{','.join(f'{share:g}' for share in box)}", box=box)

    @property
    def photo_id(self) -> str:
        """The boxes of one photo share this id."""
        return (self.box and self.id.rpartition("#")[0]) or self.id

    @property
    def key(self) -> str:
        """Tells apart what a network would see of two records. It can name a file."""
        return "_".join([self.digest, *(f"{share:.6f}" for share in self.box or ())])


@dataclasses.dataclass
class Reading:
    """What the rules made of the data, for the user to check."""

    sources: list[str] = dataclasses.field(default_factory=list)  # each as "FILES as LAYOUT"
    roles: dict[str, str] = dataclasses.field(default_factory=dict)  # by column
    joined: dict[str, set[str]] = dataclasses.field(default_factory=dict)  # by the name kept
    unknown: set[str] = dataclasses.field(default_factory=set)  # names that were read so
    typos: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # and what was meant
    # By a phrase such as "photos without a class".
    left_out: dict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Reading") -> None:
        self.sources += other.sources
        self.roles = other.roles | self.roles
        self.unknown |= other.unknown
        self.remarks += other.remarks
        for reason, photos in other.left_out.items():
            self.left_out[reason] += photos


@dataclasses.dataclass(frozen=True)
class Dataset:
    taxonomy: Taxonomy
    splits: dict[str, list[Record]]
    origin: str = ""  # the `data.name` whose layout it had; prepared data does not tell
    reading: Reading = dataclasses.field(default_factory=Reading, compare=False, repr=False)

    @property
    def is_unsplit(self) -> bool:
        return not self.splits.get("test") and not self.splits.get("val")

    def records(self) -> Iterator[Record]:
        for records in self.splits.values():
            yield from records

    def paths(self, split: str = "") -> set[Names]:
        """Gives the paths of names that the photos have, in one split or in all."""
        records = self.splits.get(split, ()) if split else self.records()
        return set(map(self.taxonomy.path, {record.labels for record in records}))

    def with_splits(self, **splits: list[Record]) -> "Dataset":
        return dataclasses.replace(self, splits=self.splits | splits)

    def relabelled(self, taxonomy: Taxonomy, moves: Mapping[Names, Names]) -> "Dataset":
        """Moves photos from our paths to those of `taxonomy`, and leaves out all others."""
        if taxonomy == self.taxonomy and all(moves.get(path) == path for path in self.paths()):
            return self
        labels = {self.taxonomy.labels(old): taxonomy.labels(new) for old, new in moves.items()}
        splits = {}
        for split, records in self.splits.items():
            kept = [record for record in records if record.labels in labels]
            splits[split] = [record._replace(labels=labels[record.labels]) for record in kept]
        return dataclasses.replace(self, taxonomy=taxonomy, splits=splits)

    def fingerprint(self) -> str:
        """Hashes the names, and each record's split, id, labels, bytes and box, but no group."""
        digest = hashlib.sha256(self.taxonomy.as_csv().encode())
        for split, records in sorted(self.splits.items()):
            for record in records:
                digest.update(repr((split, record.id, record.labels, record.key)).encode())
        return digest.hexdigest()[:16]


class TrainingData(NamedTuple):
    """What a trained model remembers of its data."""

    settings: DataSettings
    taxonomy: Taxonomy
    fingerprint: str
    digests: set[str]  # of the training and validation photos
    clusters: Mapping[str, str]  # of near-duplicates, by digest
