"""Photos that are not independent, and so belong on one side of a split."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from chrf_jax.data.dataset import Dataset, Record


def key(record: Record) -> str:
    """Names the record's group. A photo that is in none is a group by itself."""
    return record.group or record.photo_id


def joined(dataset: Dataset, clusters: Mapping[str, str]) -> Dataset:
    """Joins the data's own groups, copies of a file, and `clusters` (by digest), by union-find.

    A cluster joins only photos with one name. Look-alikes of two classes flatter no figure, and
    holding them out together would hide the very mistakes that they cause on new photos.
    """
    parents: dict[str, str] = {}
    first_group: dict[object, str] = {}  # of each digest, and of each cluster within a class

    def root(name: str) -> str:
        while name in parents:
            parents[name] = parents.get(parents[name], parents[name])  # path halving
            name = parents[name]
        return name

    def link(record: Record, shared: object) -> None:
        ours = key(record)
        theirs = first_group.setdefault(shared, ours)
        if ours != theirs:
            least, other = sorted([root(ours), root(theirs)])
            if least != other:
                parents[other] = least

    for record in dataset.records():
        if record.digest:
            link(record, record.digest)
        if clusters.get(record.digest):
            link(record, (clusters[record.digest], record.labels))
    names = {name: root(name) for name in {*parents, *parents.values()}}

    def regrouped(record: Record) -> Record:
        return record._replace(group=names[key(record)]) if key(record) in names else record

    return _mapped(dataset, regrouped)


def without(dataset: Dataset) -> Dataset:
    """Takes every photo out of its group."""
    return _mapped(dataset, lambda record: record._replace(group=""))


def _mapped(dataset: Dataset, change: Callable[[Record], Record]) -> Dataset:
    splits = {split: list(map(change, records)) for split, records in dataset.splits.items()}
    return dataset.with_splits(**splits)


def near_to(records: Sequence[Record], learnt: Iterable[Record]) -> list[bool]:
    """Tells for each record whether it shares a group or its bytes with one of `learnt`."""
    marks = {mark for record in learnt for mark in (record.group, record.digest) if mark}
    return [record.group in marks or record.digest in marks for record in records]
