"""The splits that a run trains, validates and reports on."""

import logging
from collections.abc import Mapping, Sequence

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import Names
from chrf_jax.data import groups, matching, remarks, sources
from chrf_jax.data.dataset import Dataset, Learnt, Record
from chrf_jax.data.options import Options
from chrf_jax.settings.data import DataSettings

log = logging.getLogger(__name__)

CURES = {
    "train": "Put some in it, or leave out the splits.",
    "val": "Raise --config.data.validation_share.",
    "test": "Set --config.data.test_share above 0, and give some classes two photos or more.",
}
GROUPS_CURE = (
    "No group can be held out without taking all of a class.\nAdd photos from other groups, choose "
    "smaller ones with --config.data.group_column, or give the splits yourself."
)


def found_for_training(data: DataSettings) -> Dataset:
    """With only the splits and groups that it brings."""
    found = sources.open_dataset(data.name, data.root, data.taxonomy, Options.of(data))
    _check_groups(found, data)
    return found


def for_training(
    data: DataSettings,
    needed: Sequence[str] = ("train", "test"),
    found: Dataset | None = None,
    clusters: Mapping[str, str] | None = None,
) -> Dataset:
    """`val` is absent or empty where none is asked for, or none can be spared."""
    found = found or found_for_training(data)
    dataset = made(found, data, clusters or {})
    for split in needed:
        if not dataset.splits.get(split):
            cure = CURES[split]
            if made(groups.without(found), data, {}).splits.get(split):
                cure = GROUPS_CURE
            raise UserError(f"The data has no photos in its {split} split. {cure}")
    if len(dataset.taxonomy.paths) < 2:
        raise UserError(
            f"The data has one class, {matching.shown(dataset.taxonomy.paths)}, and needs two.\n"
            "Give each class a folder, or pass a CSV table of paths and names as the data."
        )
    _say_how_split(found, dataset, data)
    remarks.on_tree(dataset.taxonomy)
    remarks.on_photos(dataset)
    return dataset


def for_preparing(data: DataSettings) -> Dataset:
    """Under the data's own taxonomy and splits, so that it stands in for the folder always."""
    options = Options.of(data)._replace(binding=not data.taxonomy)
    found = sources.open_dataset(data.name, data.root, options=options)
    _check_groups(found, data)
    return found


def _check_groups(found: Dataset, data: DataSettings) -> None:
    if data.group_column and not any(record.group for record in found.records()):
        raise UserError(
            f"data.group_column is '{data.group_column}', but the data gives no photo a value for "
            "it.\nList the photos in a table that has this column, or clear the setting."
        )


def for_run(trained: Learnt, root: str | None) -> Dataset:
    """The run's own data or, given `root`, other data, labelled with the run's classes."""
    return matched(trained, found_for(trained, root))


def found_for(trained: Learnt, root: str | None) -> Dataset:
    """That data, still with its own classes and splits."""
    data = trained.settings
    if not root and data.root and not files.absolute(data.root).exists():
        raise UserError(f"The run's data is no longer at {data.root}. Pass its place as --data.")
    options = Options.of(data)
    levels, classes = trained.taxonomy.levels, frozenset(trained.taxonomy.names[-1])
    options = options._replace(levels=options.levels or levels, binding=False, classes=classes)
    try:
        return sources.open_dataset(data.name, root or data.root, options=options)
    except UserError as error:
        if "--config.data." not in str(error):
            raise
        raise UserError(
            f"{error} A run keeps its settings, so give that to `chrf prepare`, and pass its "
            "output as --data."
        ) from None


def matched(trained: Learnt, found: Dataset) -> Dataset:
    moves = matching.match(found, trained.taxonomy)
    if unknown := found.paths() - moves.keys():
        log.warning(
            "The accuracy leaves out the photos of %d classes that the run does not know: %s.",
            len(unknown),
            matching.shown(unknown),
        )
    known = found.relabelled(trained.taxonomy, moves)
    dataset = made(known, trained.settings, trained.clusters)
    if dataset.fingerprint() == trained.fingerprint:
        return dataset
    remarks.on_moves(moves)
    seen, known = trained.digests, groups.joined(known, trained.clusters)
    if found.is_unsplit:
        old = [record for record in known.records() if record.digest in seen]
        new = [record for record in known.records() if record.digest not in seen]
        log.info(
            "The data has no split, so the test is all of it but the photos that the run has "
            "learnt from (%d).",
            len(old),
        )
        return known.with_splits(train=old, test=new)
    if copies := [record.id for record in dataset.splits.get("test", ()) if record.digest in seen]:
        log.warning("The run has learnt from test photos (%d): %s.", len(copies), some(copies, 3))
    return dataset.with_splits(**known.splits) if known.splits.get("val") else dataset


def strangers(trained: Learnt, found: Dataset, split: str) -> tuple[list[Record], list[str]]:
    """A split's photos of classes that the run lacks, and those classes' names.

    Their labels go as far down as the run has their ancestors.
    """
    tree = trained.taxonomy
    unknown = found.paths() - matching.match(found, tree).keys()
    uses = matching.by_name(path for level in tree.lineages[:-1] for path in level)

    def labels(path: Names) -> tuple[int, ...]:
        for end in range(len(path) - 1, 0, -1):
            if fitting := [
                there for there in uses[path[end - 1]] if matching.agree(there, path[:end])
            ]:
                return tree.labels(min(fitting, key=len))
        return tree.labels(())

    theirs = {found.taxonomy.labels(path): (labels(path), path) for path in unknown}
    records = found.splits.get(split, [])
    if split == "test" and not records:
        records = found.splits.get("val") or found.splits["train"]
    records = [record for record in records if record.labels in theirs]
    names = sorted({"/".join(matching.short(theirs[record.labels][1])) for record in records})
    return [record._replace(labels=theirs[record.labels][0]) for record in records], names


def made(found: Dataset, data: DataSettings, clusters: Mapping[str, str]) -> Dataset:
    """Adds the groups, and the splits that the data does not bring."""
    if not data.keep_groups:
        return _split(groups.without(found), data)
    dataset = _split(groups.joined(found, clusters), data)
    if found.is_unsplit and data.test_share and not dataset.splits.get("test"):
        # Each class is one cluster. A test that says so is better than none.
        return groups.joined(_split(found, data), clusters)
    return dataset


def _split(dataset: Dataset, data: DataSettings) -> Dataset:
    if val := dataset.splits.get("val"):
        if dataset.splits.get("test"):
            return dataset
        dataset = dataset.with_splits(test=val, val=[])
    if not dataset.splits.get("train"):
        return dataset
    if data.test_share and dataset.is_unsplit:
        dataset = groups.holding_out(dataset, "test", data.test_share, at_least=1)
    return (
        groups.holding_out(dataset, "val", data.validation_share)
        if data.validation_share
        else dataset
    )


def _say_how_split(found: Dataset, dataset: Dataset, data: DataSettings) -> None:
    if found.is_unsplit and dataset.splits.get("test"):
        log.info(
            "The data has no split, so %g%% of each class is held out as test (data.test_share). "
            "The choice is the same for every seed.",
            100 * data.test_share,
        )
    elif not found.splits.get("test") and found.splits.get("val"):
        log.warning("The data has no test split, so its val photos serve as test photos instead.")
    if data.validation_share and not dataset.splits.get("val"):
        log.warning("The classes have too few photos to hold any out, so there is no validation.")
