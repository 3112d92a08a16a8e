"""Answers new photos with a run, and writes the page on which a person checks the answers.

new_photos.py and training_photos.py make a card of each photo, and answers.py fills it in. order.py
puts the most useful first. label_tables.py prepares what the page saves, and page.py writes it all.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from chrf_jax.data import matching
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.reporting.blocks import Block, Text
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review import (
    answers,
    cards,
    label_tables,
    new_photos,
    order,
    page,
    similarity,
    training_photos,
)
from chrf_jax.tools.review.cards import Card
from chrf_jax.tools.review.label_tables import LabelTable
from chrf_jax.tools.review.training_photos import Root
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

WITHOUT_ITS_PHOTOS = (
    "The run's own photos could not be read, so the page shows none of them, and its command "
    "trains on the reviewed photos alone. To use them, give their place as --data."
)


def review(
    run_folder: str,
    request: new_photos.Request,
    output: str,
    data_root: str | None = None,
    accuracy: float | None = None,
) -> list[Block]:
    """Gives a summary for the terminal. data_root: where the run's photos are, if they moved."""
    run = Run.open(run_folder)
    folder = files.empty_output(output)
    model = Model(run)
    in_jax(model)  # which stops at an ONNX export
    caveats = []
    try:
        labelled, roots, data = _labelled(run, data_root)
    except UserError as error:
        if data_root:
            raise
        log.warning("%s\n%s", error, WITHOUT_ITS_PHOTOS)
        caveats.append(WITHOUT_ITS_PHOTOS)
        labelled, roots, data = [], [], run.settings.data

    earlier = [root.table for root in roots]
    new, table = new_photos.read(request, run.taxonomy, data, earlier)
    every = _joined(new, labelled, earlier)
    if not table:
        paths = [cards.whole_path(card.record) for card in new]
        table = label_tables.listing(new, paths, run.taxonomy.levels)

    embeddings = answers.answer(model, new, accuracy)
    _find_similar(model, every, embeddings)
    _number_copies(new)
    contents = page.Contents(
        kind="review",
        run=run,
        data=data,
        taxonomy=run.taxonomy,
        cards=every,
        order=_ordered(new),
        roots=_with_reviewed(roots, table),
        caveats=caveats,
    )
    page.write(folder, contents)
    return _summary(new)


def _labelled(run: Run, root: str | None) -> tuple[list[Card], list[Root], DataSettings]:
    """A run that was trained from a checklist alone has none."""
    data = run.settings.data
    if data.name == "own" and not data.root and not root:
        return [], [], data
    found, data = training_photos.read(run, root)
    dataset = found.relabelled(run.taxonomy, matching.match(found, run.taxonomy, refiles=True))
    labelled = training_photos.as_cards(dataset)
    return labelled, training_photos.roots(dataset, labelled, data), data


def _with_reviewed(roots: list[Root], table: LabelTable) -> list[Root]:
    """A table that the run was trained on keeps its place among the roots."""
    originals = [root.table.original for root in roots]
    is_known = table.original and table.original in originals
    place = originals.index(table.original) if is_known else len(roots)
    return [*roots[:place], Root("", table, is_reviewed=True), *roots[place + 1 :]]


def _joined(new: list[Card], labelled: list[Card], earlier: Sequence[LabelTable]) -> list[Card]:
    """Puts the new photos first. One that an earlier review decided keeps that decision."""
    others = {cards.subject_of(card.record): card for card in labelled}
    left_out = {entry.subject: entry.left_out for table in earlier for entry in table.entries}
    for card in new:
        subject = cards.subject_of(card.record)
        trained_on = others.pop(subject, card)
        card.label = card.label or trained_on.label
        card.left_out = card.left_out or left_out.get(subject, "")
    return [*new, *others.values()]


def _find_similar(model: Model, every: list[Card], embeddings: np.ndarray) -> None:
    """Gives each new photo's card the most like labelled photos."""
    count = len(embeddings)
    among_new = [n for n in range(count) if every[n].label and not every[n].left_out]
    older = range(count, len(every), (len(every) - count) // cards.MOST_COMPARED + 1)
    known = embeddings[among_new]
    if older:
        known = np.concatenate([known, answers.embed(model, [every[n] for n in older])])
    numbers = [*among_new, *older]
    groups = cards.sighting_numbers(every)
    nearest = similarity.nearest(embeddings, groups[:count], known, groups[numbers], cards.SIMILAR)
    for card, found in zip(every, nearest, strict=False):
        card.similar = [numbers[place] for place in found]


def _number_copies(new: Sequence[Card]) -> None:
    by_content = defaultdict(list)
    for card in new:
        by_content[card.record.key].append(card)
    sets = [copies for copies in by_content.values() if len(copies) > 1]
    for number, copies in enumerate(sets, 1):
        for card in copies:
            card.duplicates = number


def _ordered(new: Sequence[Card]) -> list[int]:
    """A sighting is ranked as its most doubtful photo, and its photos stay together."""
    sightings = cards.by_sighting(new, range(len(new)))
    leaders = [max((new[number] for number in sighting), key=_doubt) for sighting in sightings]
    # Unknown photos are doubtful whatever they show, so they all count as one kind.
    kinds = [None if card.unknown else card.suggestion for card in leaders]
    ranked = order.most_useful_first(list(map(_doubt, leaders)), kinds)
    return [number for place in ranked for number in sightings[place]]


def _doubt(card: Card) -> float:
    if card.label or card.left_out or card.looks_empty:
        return 0
    best, second, *_ = [share or 0 for _, share in card.guesses] + [0]
    return order.doubt(best, second)


def _summary(new: Sequence[Card]) -> list[Block]:
    open_ones = [card for card in new if not card.label and not card.left_out]
    doubtful = sum(card.doubtful for card in open_ones)
    empty = sum(card.looks_empty for card in open_ones)
    unknown = sum(card.unknown for card in open_ones)
    lines = [
        f"Photos to review: {len(open_ones):,}. The model is sure of "
        f"{len(open_ones) - doubtful - empty:,}, and in doubt of {doubtful:,}."
    ]
    if empty:
        lines.append(f"Photos that look empty: {empty:,}.")
    if unknown:
        lines.append(f"Unknown, and so perhaps of a class that it lacks: {unknown:,}.")
    if len(open_ones) < len(new):
        lines.append(f"Photos that a person has decided already: {len(new) - len(open_ones):,}.")
    return [Text("\n".join(lines))]
