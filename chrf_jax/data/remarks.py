"""What a user should know about the data before using it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping

from chrf_jax.base.errors import some
from chrf_jax.base.taxonomy import Names, Taxonomy
from chrf_jax.data import groups
from chrf_jax.data.dataset import Dataset
from chrf_jax.data.matching import agree, shown

log = logging.getLogger(__name__)


def on_tree(taxonomy: Taxonomy) -> None:
    for level, paths in zip(taxonomy.levels, taxonomy.lineages, strict=True):
        if len(paths) == 1:
            log.warning("The level %s has one class, so its answer is always right.", level)
        spellings = defaultdict(list)
        for path in paths:
            if path[-2:-1] != path[-1:]:  # a class that ends early was told of at its own level
                spellings[path[-1].casefold()].append(path)
        if twins := [shown(group) for group in spellings.values() if len(group) > 1]:
            log.warning(
                "At the level %s, these share a name but are separate classes: %s.",
                level,
                some(f"({group})" for group in twins),
            )


def on_photos(dataset: Dataset) -> None:
    taxonomy = dataset.taxonomy
    for split, records in dataset.splits.items():
        if coarse := [record.labels for record in records if record.labels[-1] < 0]:
            log.info(
                "Photos in %s that are known only to a coarser level, and count to there (%d): %s.",
                split,
                len(coarse),
                shown(map(taxonomy.path, set(coarse))),
            )
    counts = Counter(record.labels[-1] for record in dataset.splits["train"])
    if untrained := [path for label, path in enumerate(taxonomy.paths) if not counts[label]]:
        log.warning(
            "These classes have no training photo, so theirs will count as mistakes: %s.",
            shown(untrained, 20),
        )
    if lone := [path for label, path in enumerate(taxonomy.paths) if counts[label] == 1]:
        log.warning("These classes have one training photo, so expect little: %s.", shown(lone))
    trained = {record.digest: record.id for record in dataset.splits["train"]}
    for split in "val", "test":
        held = dataset.splits.get(split, ())
        if copies := [f"{r.id} = {trained[r.digest]}" for r in held if r.digest in trained]:
            log.warning(
                "%s photos that are copies of training photos (%d): %s.",
                split.capitalize(),
                len(copies),
                some(copies, 3),
            )


def on_groups(found: Dataset, dataset: Dataset, clusters: Mapping[str, str] | None) -> None:
    """found: before it was split. clusters: None if near-duplicates were not looked for."""
    photos = list(found.records())
    if given := {record.group for record in photos} - {""}:
        log.info(
            "The photos come in %d groups, which a split that we make keeps whole.", len(given)
        )
    elif clusters is None and found.is_unsplit:
        log.warning(
            "This recipe does not look for near-duplicates, and a burst on both sides of the split "
            "would flatter it.\nName any sightings in --config.data.group_column."
        )
    if clusters is not None:
        log.info(
            "Near-duplicates: %d photos in %d clusters. Those with one name stay on one side of a "
            "split that we make, and count once in the intervals.",
            sum(record.digest in clusters for record in photos),
            len(set(clusters.values())),
        )
    test = dataset.splits.get("test", [])
    learnt = [*dataset.splits["train"], *dataset.splits.get("val", ())]
    if crossing := [
        r.id for r, near in zip(test, groups.near_to(test, learnt), strict=True) if near
    ]:
        log.warning(
            "Test photos with a near-duplicate, or their group, among the training photos (%d): %s."
            "\nThe results also give the accuracy without them.",
            len(crossing),
            some(crossing, 3),
        )


def on_moves(moves: Mapping[Names, Names]) -> None:
    """moves: from the data's classes to a run's."""
    if odd := [f"{shown([a])} as {shown([b])}" for a, b in moves.items() if not agree(a, b)]:
        log.warning("Matching by the last name, although the parents differ: %s.", some(odd))
