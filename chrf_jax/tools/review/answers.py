"""Takes photos through a run's network, and fills in their cards."""

import contextlib
import itertools
import operator
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from chrf_jax.data import taxa
from chrf_jax.evaluation import selective
from chrf_jax.inference.backend import Predictions
from chrf_jax.inference.closer_look import Look
from chrf_jax.inference.entries import EntryMaker, Scores
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.tools.review import cards, similarity
from chrf_jax.tools.review.cards import Card
from chrf_jax.utils.arrays import map_arrays
from chrf_jax.utils.boxes import WHOLE
from chrf_jax.utils.taxonomy import Names, Taxonomy

GUESSES = 3


def answer(model: Model, listed: Sequence[Card], accuracy: float | None) -> np.ndarray:
    """Gives the photos of a sighting one answer, as `predict` does. Returns their embeddings."""
    rule = selective.rule_for(model.calibrator.calibration, accuracy=accuracy)
    maker = EntryMaker(model.run.taxonomy, rule, calibrated=True, top_k=GUESSES)
    empty = _empty_class(model.run.taxonomy)
    sightings = list(_answered_together(listed))
    in_turn = [listed[number] for sighting in sightings for number in sighting]
    embeddings = {}
    with contextlib.closing(_scores(model, in_turn)) as scored:
        for sighting in sightings:
            photos = list(itertools.islice(scored, len(sighting)))
            entry = maker.entry(photos)
            for number, photo in zip(sighting, photos, strict=True):
                _note_answer(listed[number], entry)
                if photo.shows_nothing:
                    _note_emptiness(listed[number], empty)
                embeddings[number] = np.asarray(photo.embedding)
        next(scored, None)  # which finishes the progress bar
    return np.vstack([embeddings[number] for number in range(len(listed))])


def _note_answer(card: Card, entry: dict[str, Any]) -> None:
    *_, finest = entry["levels"].values()
    card.guesses = [(tuple(guess["lineage"]), guess["probability"]) for guess in finest]
    card.answer = tuple(entry["answer"]["lineage"]) if entry["answer"] else ()
    card.suggestion = card.label or card.guesses[0][0]
    card.doubtful = len(card.answer) < len(entry["levels"])
    card.unknown = entry["unknown"]


def _note_emptiness(card: Card, empty: Names) -> None:
    """An empty frame must not get its sighting's name, or a model would learn the background."""
    others = [guess for guess in card.guesses if guess[0] != empty]
    card.guesses = [(empty, None), *others][:GUESSES]
    card.answer = ()
    card.suggestion = card.label or empty
    card.looks_empty = True
    card.is_apart = True
    card.doubtful = False
    card.unknown = False


def _empty_class(tree: Taxonomy) -> Names:
    known = (path for path in tree.paths if path[-1].lower() in taxa.NOTHING_THERE)
    return next(known, taxa.NOTHING_THERE[:1] * len(tree.levels))


def _answered_together(listed: Sequence[Card]) -> Iterator[list[int]]:
    """If a photo has several boxes they stay apart, since the mean of fox and hare is neither."""
    for sighting in cards.by_sighting(listed, range(len(listed))):
        if len({str(listed[number].record.image) for number in sighting}) == len(sighting):
            yield sighting
            continue
        for number in sighting:
            listed[number].is_apart = True
            yield [number]


def embed(model: Model, listed: Sequence[Card]) -> np.ndarray:
    """Finds only the photos' subjects, and returns their embeddings."""
    return np.vstack([np.asarray(photo.embedding) for photo in _scores(model, listed)])


def predictions(model: Model, listed: Sequence[Card]) -> Predictions:
    """Goes by way of the trunk's cache, so that training on these photos finds them there.

    It notes on each card the part of the photo from which the network answered.
    """
    backend = in_jax(model)
    records = [card.record for card in listed]
    for card, look in zip(listed, backend.looks(records), strict=True):
        card.box = look.shown or WHOLE
    return backend.predict_records(records, embeddings=True)


def _scores(model: Model, listed: Sequence[Card]) -> Generator[Scores, None, None]:
    """Gives each photo's scores, with its embedding narrowed."""
    with contextlib.closing(predictions(model, listed)) as batches:
        for batch in batches:
            narrow = similarity.narrowed(np.asarray(batch.embedding))
            for row in range(len(narrow)):
                look = Look(None, WHOLE, map_arrays(operator.itemgetter([row]), batch))
                scores = Scores.of(look, model.calibrator, embeddings=False)
                yield scores._replace(embedding=narrow[[row]])
