"""The splits that a run trains, validates and reports on."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from chrf_jax.data import groups, holdout, matching, remarks, sources, taxonomies
from chrf_jax.data.dataset import Dataset, Record, TrainingData
from chrf_jax.data.options import NeedsSetting, Options
from chrf_jax.settings.data import WITHHELD, DataSettings
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names, plain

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


def opened(data: DataSettings) -> Dataset:
    """Reads the data, with only the splits and groups that it brings."""
    keeps_all = data.keep_classes_without_photos and bool(data.taxonomy)
    options = Options.of(data)._replace(keeps_all_classes=keeps_all)
    return sources.open_dataset(data.name, data.root, data.taxonomy, options)


def found_for_training(data: DataSettings) -> Dataset:
    """Reads the data as `opened` does, and logs a few lines on how it was read."""
    return remarks.logged(opened(data))


def for_training(
    data: DataSettings,
    needed: Sequence[str] = ("train", "test"),
    found: Dataset | None = None,
    clusters: Mapping[str, str] | None = None,
) -> Dataset:
    """Reads and splits the data. `val` is empty if none is asked for, or none can be spared."""
    found = found or found_for_training(data)
    dataset = made(found, data, clusters or {})
    check_trainable(found, dataset, data, needed)
    log_remarks(found, dataset, data)
    return dataset


def log_remarks(found: Dataset, dataset: Dataset, data: DataSettings) -> None:
    if found.is_unsplit and dataset.splits.get("test"):
        log.info("The data has no split, so about %g%% is held out as test.", 100 * data.test_share)
    for remark in (
        *remarks.on_splits(found, dataset, data),
        *remarks.on_classes(dataset, data.keep_classes_without_photos),
    ):
        log.warning(remark)


def check_trainable(
    found: Dataset, dataset: Dataset, data: DataSettings, needed: Sequence[str]
) -> None:
    """Stops with a cure if a needed split is empty, or if there is only one class."""
    for split in needed if any(found.splits.values()) else ():
        if not dataset.splits.get(split) and not (split == "test" and data.learns_from_all):
            cure = CURES[split]
            if made(groups.without(found), data, {}).splits.get(split):
                cure = GROUPS_CURE
            raise UserError(f"The data has no photos in its {split} split. {cure}")
    if len(dataset.taxonomy.paths) < 2:
        raise UserError(
            f"The data has one class, {matching.shown(dataset.taxonomy.paths)}, and needs two.\n"
            "Give each class a folder, or pass a CSV table of paths and names as the data."
        )


def for_preparing(data: DataSettings) -> Dataset:
    """Reads the data under its own taxonomy and splits, so that it can stand in for the folder."""
    options = Options.of(data)
    if data.taxonomy:
        options = options._replace(strict=False, known=taxonomies.names_in(data.taxonomy))
    return remarks.logged(sources.open_dataset(data.name, data.root, options=options))


def for_run(training: TrainingData, root: str | None) -> Dataset:
    """Reads the run's own data or, given `root`, other data, labelled with the run's classes."""
    return matched(training, found_for(training, root))


def found_for(training: TrainingData, root: str | None) -> Dataset:
    """Reads the run's own data or, given `root`, other data, with its own classes and splits."""
    data = training.settings
    if not root and not data.root and not training.digests:
        raise UserError("This model was made from names alone. Give labelled photos as --data.")
    places = [] if root or data.root == WITHHELD else sources.roots(data.root)
    if not all(files.absolute(place).exists() for place in places):
        raise UserError(f"The run's data is no longer at {data.root}. Pass its place as --data.")
    if data.rename and not files.absolute(data.rename).exists():
        log.warning("The run's data.rename is no longer at %s, so no name is changed.", data.rename)
        data = dataclasses.replace(data, rename="")
    options = Options.of(data)
    tree = training.taxonomy
    known = frozenset(plain(name) for level in tree.names for name in level)
    options = options._replace(levels=options.levels or tree.levels, strict=False, known=known)
    try:
        return remarks.logged(sources.open_dataset(data.name, root or data.root, options=options))
    except NeedsSetting as error:
        raise UserError(
            f"{error} A run keeps its settings, so give that to `chrf prepare`, and pass its "
            "output as --data."
        ) from None


def found_as_in_training(training: TrainingData) -> Dataset:
    """Reads the run's own data under the run's tree, even if the rules now give another."""
    found = found_for(training, None)
    moves = _moves(training, found)
    return found if found.paths() - moves.keys() else found.relabelled(training.taxonomy, moves)


def _moves(training: TrainingData, found: Dataset) -> dict[Names, Names]:
    return matching.match(found, training.taxonomy, refiles=bool(training.settings.taxonomy))


def matched(training: TrainingData, found: Dataset) -> Dataset:
    """Labels the data with the run's classes, and splits it so that the test photos are unseen."""
    moves = _moves(training, found)
    unknown = found.paths() - moves.keys()
    if unknown:
        log.warning(
            "The accuracy leaves out the photos of %d classes that the run does not know: %s.",
            len(unknown),
            matching.shown(unknown),
        )
    known = found.relabelled(training.taxonomy, moves)
    dataset = made(known, training.settings, training.clusters)
    if dataset.fingerprint() == training.fingerprint:
        return dataset
    refiled = [
        f"{matching.shown([ours])} as {matching.shown([theirs])}"
        for ours, theirs in moves.items()
        if not matching.agree(ours, theirs)
    ]
    if refiled:
        log.warning("Matching by the last name, although the parents differ: %s.", some(refiled))
    known = groups.joined(known, training.clusters)
    if found.is_unsplit:
        old = [record for record in known.records() if record.digest in training.digests]
        new = [record for record in known.records() if record.digest not in training.digests]
        return known.with_splits(train=old, test=new)
    if not dataset.splits.get("test"):  # the run learnt from all its own, but these are others
        return known.with_splits(test=known.splits.get("test") or known.splits.get("val", []))
    return dataset.with_splits(**known.splits) if known.splits.get("val") else dataset


def of_unknown_classes(
    training: TrainingData, found: Dataset, split: str
) -> tuple[list[Record], list[str]]:
    """Gives a split's photos of classes that the run lacks, and those classes' names.

    Their labels go as far down as the run has their ancestors.
    """
    tree = training.taxonomy
    unknown = found.paths() - _moves(training, found).keys()
    uses = matching.by_name(path for level in tree.lineages[:-1] for path in level)

    def labels(path: Names) -> tuple[int, ...]:
        for end in range(len(path) - 1, 0, -1):
            fitting = [there for there in uses[path[end - 1]] if matching.agree(there, path[:end])]
            if fitting:
                return tree.labels(min(fitting, key=len))
        return tree.labels(())

    paths = {found.taxonomy.labels(path): path for path in unknown}
    known_part = {theirs: labels(path) for theirs, path in paths.items()}
    records = found.splits.get(split, [])
    if split == "test" and not records:
        records = found.splits.get("val") or found.splits["train"]
    records = [record for record in records if record.labels in paths]
    names = sorted({"/".join(matching.short(paths[record.labels])) for record in records})
    return [record._replace(labels=known_part[record.labels]) for record in records], names


def made(found: Dataset, data: DataSettings, clusters: Mapping[str, str]) -> Dataset:
    """Adds the groups, and the splits that the data does not bring."""
    if data.learns_from_all:
        found = found.with_splits(train=list(found.records()), val=[], test=[])
    if not data.keep_groups:
        alone = groups.without(found)
        return _split(alone, alone, data)
    dataset = _split(found, groups.joined(found, clusters), data)
    if found.is_unsplit and data.test_share and not dataset.splits.get("test"):
        # Each class is one cluster. A test that says so is better than none.
        return groups.joined(_split(found, found, data), clusters)
    return dataset


def _split(found: Dataset, dataset: Dataset, data: DataSettings) -> Dataset:
    """Holds out the splits that `dataset` lacks. `found` is it before its groups were joined."""
    if dataset.splits.get("val"):
        if dataset.splits.get("test"):
            return dataset
        dataset = dataset.with_splits(test=dataset.splits["val"], val=[])
    test_share = data.test_share if dataset.is_unsplit else 0
    for split, share in ("test", test_share), ("val", data.validation_share):
        if not share or not dataset.splits.get("train"):
            continue
        if data.split_by == "content" and found.is_unsplit:
            dataset = holdout.by_hash(found, dataset, split, share)
        else:
            dataset = holdout.stratified(dataset, split, share, at_least=int(split == "test"))
    return dataset
