"""Puts an audit's findings into tables, and into a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from chrf_jax.data import matching
from chrf_jax.reporting.blocks import Block, Heading, Table, Text
from chrf_jax.tools.review import findings, scoring
from chrf_jax.tools.review.findings import ENOUGH_GROUPS, SIMILAR, Findings

Rows = Iterator[Sequence[object]]

MOST_CLASSES = 100  # small ones that the page lists


def summary(found: Findings) -> list[Block]:
    wrong = sum(suspect.likely_wrong for suspect in found.suspects)
    with_two_names = sum(findings.disagree(members) for members in found.duplicates)
    across_splits = sum(findings.count_splits(members) > 1 for members in found.duplicates)
    unchecked = len(found.photos) - len(found.suspects)

    labels = (
        f"Labels that are likely wrong: {wrong:,} of {len(found.suspects):,}.\n"
        f"That means that, going by the other photos, another name is over {scoring.ODDS} times as "
        "probable,\nor that a duplicate of the photo bears a more probable name."
    )
    duplicates = f"Sets of duplicates, which are copies or near-copies: {len(found.duplicates):,}."
    if found.duplicates:
        duplicates += (
            f"\nSets with two different labels: {with_two_names:,}. Sets in two splits, such as "
            f"training and test: {across_splits:,}."
        )
    small_classes = (
        f"Classes with fewer than {ENOUGH_GROUPS} independent photos: "
        f"{len(found.small_classes):,}.\n"
        "Duplicates count as one photo here, and so do the photos of one sighting."
    )
    blocks: list[Block] = [Text(labels), Text(duplicates), Text(small_classes)]
    if unchecked:
        reason = "for want of other photos to compare"
        blocks.append(Text(f"Labels that cannot be checked, {reason}: {unchecked:,}."))
    return blocks


def for_the_page(found: Findings) -> list[Block]:
    """Gives what the page says beside the summary."""
    doubted = sum(suspect.odds > 1 for suspect in found.suspects)
    on_suspects = (
        "A suspect is a photo for which another name is likelier than its label. This page lists "
        f"{len(found.shown):,} of {doubted:,}."
    )
    if doubted > len(found.shown):
        on_suspects += f" To list them all, add --suspects={doubted}."
    blocks: list[Block] = [Text(on_suspects)]
    if found.small_classes:
        rows = [("class", "looks like", "photos", "independent photos")]
        for small in found.small_classes[:MOST_CLASSES]:
            name = "/".join(matching.short(small.names))
            looks_like = "/".join(matching.short(small.looks_like))
            rows.append((name, looks_like, str(small.photos), str(small.groups)))
        on_classes = (
            "These have too few photos to be both learnt and tested well. One that looks like "
            "another may be a misspelling of it. small_classes.csv lists them all."
        )
        blocks += [Heading("Small classes"), Text(on_classes), Table(rows, labels=2)]
    return blocks


def suspects(found: Findings) -> Rows:
    header = ["path", "label", "suggestion", "score", "likely_wrong", "split", "group", "id"]
    header += ["label_lineage", "suggestion_lineage"]
    header += [f"similar_{number}" for number in range(1, SIMILAR + 1)]
    yield header
    similar = {suspect.photo.number: neighbours.similar for suspect, neighbours in found.shown}
    for suspect in found.suspects:
        photo = suspect.photo
        similar_paths = [other.path for other in similar.get(photo.number, [])]
        yield (
            photo.path,
            photo.names[-1],
            suspect.suggestion[-1],
            round(suspect.score, 6),
            _true_or_false(suspect.likely_wrong),
            photo.split,
            photo.record.group,
            photo.record.id,
            "/".join(photo.names),
            "/".join(suspect.suggestion),
            *_padded(similar_paths, SIMILAR),
        )


def duplicates(found: Findings) -> Rows:
    yield "set", "path", "label", "two_names", "exact_copy", "split", "group", "id", "label_lineage"
    for number, members in enumerate(found.duplicates, 1):
        copies = Counter(photo.record.key for photo in members)
        has_two_names = findings.disagree(members)
        for photo in members:
            yield (
                number,
                photo.path,
                photo.names[-1],
                _true_or_false(has_two_names),
                _true_or_false(copies[photo.record.key] > 1),
                photo.split,
                photo.record.group,
                photo.record.id,
                "/".join(photo.names),
            )


def small_classes(found: Findings) -> Rows:
    yield "label", "photos", "groups", "looks_like", "label_lineage"
    for small in found.small_classes:
        looks_like = small.looks_like[-1] if small.looks_like else ""
        yield small.names[-1], small.photos, small.groups, looks_like, "/".join(small.names)


FILES = {"suspects.csv": suspects, "duplicates.csv": duplicates, "small_classes.csv": small_classes}


def _padded(cells: Sequence[str], count: int) -> list[str]:
    return list(cells) + [""] * (count - len(cells))


def _true_or_false(value: bool) -> str:
    return "true" if value else "false"
