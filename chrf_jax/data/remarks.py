"""What a user should know about the data before using it. `chrf data` gives it in full."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from chrf_jax.data.dataset import Dataset, Reading
from chrf_jax.data.matching import ends_early, shown
from chrf_jax.settings.data import DataSettings
from chrf_jax.utils.errors import some

log = logging.getLogger(__name__)

HOW_TO_KEEP = "To keep one as a class, name it in --config.data.keep_names"
HOW_TO_RENAME = "To join any, save its line in rename.csv, and add --config.data.rename=rename.csv"


def logged(dataset: Dataset) -> Dataset:
    """Logs a short summary of how the data was read, and gives the data back."""
    reading = dataset.reading
    tree = dataset.taxonomy
    log.info("Reading %s.", "; ".join(reading.sources))
    sizes = map("{} ({})".format, tree.levels, tree.class_counts)
    groups = [name for name, role in reading.roles.items() if role == "group"]
    grouped = f" Groups: by {', '.join(groups)}." if groups else ""
    log.info("Levels, with their classes: %s.%s `chrf data` shows more.", ", ".join(sizes), grouped)
    for line in on_boxes(dataset):
        log.info(line)
    ended = list(filter(ends_early, tree.paths))
    if ended:
        log.info("Classes that end above the finest level (%d): %s.", len(ended), shown(ended))
    coarse = [record.labels for record in dataset.records() if record.labels[-1] < 0]
    if coarse:
        names = shown(map(tree.path, set(coarse)))
        log.info("Photos known only to a coarser level (%d): %s.", len(coarse), names)
    if reading.joined:
        log.info("Joined spellings (%d): %s.", len(reading.joined), some(spellings(reading), 3))
    if reading.unknown:
        log.info("Read as unknown: %s\n%s", some(sorted(reading.unknown), 10), HOW_TO_KEEP)
    if reading.typos:
        pairs = some((f"{typo},{meant}" for typo, meant in reading.typos), 5)
        log.warning("Likely typos, which are classes of their own: %s\n%s", pairs, HOW_TO_RENAME)
    for reason, photos in reading.left_out.items():
        log.warning("Leaving out %s (%d): %s.", reason, len(photos), some(photos))
    for remark in reading.remarks:
        log.warning(remark)
    return dataset


def on_boxes(dataset: Dataset) -> list[str]:
    boxed = [record.photo_id for record in dataset.records() if record.box]
    if not boxed:
        return []
    return [
        f"{len(boxed)} boxes in {len(set(boxed))} photos are cropped, and each counts as a photo. "
        "To use whole photos, give --config.data.boxes=none"
    ]


def spellings(reading: Reading) -> list[str]:
    return [f"{name} ({some(sorted(each), 8)})" for name, each in sorted(reading.joined.items())]


def on_classes(dataset: Dataset, uses_names: bool = False) -> Iterator[str]:
    """Yields remarks on classes that are alone, share a name, or have too few photos."""
    tree = dataset.taxonomy
    for level, paths in zip(tree.levels, tree.lineages, strict=True):
        if len(paths) == 1:
            yield f"The level {level} has one class, so its answer is always right."
        namesakes = defaultdict(list)
        for path in paths:
            if not ends_early(path):  # such a class was told of at its own level
                namesakes[path[-1].casefold()].append(path)
        twins = some(f"({shown(group)})" for group in namesakes.values() if len(group) > 1)
        if twins:
            yield f"At the level {level}, these share a name but are separate classes: {twins}."
    if uses_names:  # which make up for few photos
        return
    counts = Counter(record.labels[-1] for record in dataset.splits.get("train", ()))
    untrained = [path for label, path in enumerate(tree.paths) if not counts[label]]
    if untrained:
        names = shown(untrained, 20)
        yield f"These classes have no training photo, so theirs count as mistakes: {names}."
    lone = [path for label, path in enumerate(tree.paths) if counts[label] == 1]
    if lone:
        yield f"These classes have one training photo, so expect little: {shown(lone)}."


def on_splits(found: Dataset, dataset: Dataset, data: DataSettings) -> Iterator[str]:
    """Yields remarks on the splits of `dataset`. `found` is the data before it was split."""
    tested = dataset.splits.get("test")
    if found.splits.get("test") and not tested:
        yield "data.test_share is 0, so the run learns from the data's test photos too."
    if tested and found.splits.get("val") and not found.splits.get("test"):
        yield "The data has no test split, so its val photos serve as test photos instead."
    if data.validation_share and dataset.splits["train"] and not dataset.splits.get("val"):
        yield "The classes have too few photos to hold any out, so there is no validation."


def on_groups(found: Dataset, dataset: Dataset, clusters: Mapping[str, str] | None) -> None:
    """Logs the groups of `found`, and the near-duplicates unless they were not looked for."""
    photos = list(found.records())
    given = {record.group for record in photos} - {""}
    if given:
        log.info(
            "The photos come in %d groups. The test uses none that is learnt from.", len(given)
        )
    if clusters:
        log.info(
            "Near-duplicates: %d photos in %d sets. The test uses none that is learnt from.",
            sum(record.digest in clusters for record in photos),
            len(set(clusters.values())),
        )
