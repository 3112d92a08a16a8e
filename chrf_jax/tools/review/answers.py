"""Takes photos through a run's network, and fills in their cards."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import selective
from chrf_jax.inference import entries
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.methods.prediction import Prediction
from chrf_jax.tools.review import cards, similarity
from chrf_jax.tools.review.cards import Card
from chrf_jax.utils.boxes import Box

GUESSES = 3


def answer(model: Model, listed: Sequence[Card], accuracy: float | None) -> np.ndarray:
    """Gives the photos of a sighting one answer, as `predict` does. Returns their embeddings."""
    calibration = model.calibrator.calibration
    rule = selective.rule_for(calibration, accuracy=accuracy)
    maker = entries.EntryMaker(model.run.taxonomy, rule, calibrated=True, top_k=GUESSES)
    sightings = list(_answered_together(listed))
    numbers = list(itertools.chain.from_iterable(sightings))
    embeddings: list[np.ndarray] = [np.empty(0)] * len(listed)

    with contextlib.closing(_scores(model, [listed[n].record for n in numbers])) as scored:
        for sighting in sightings:
            photos = list(itertools.islice(scored, len(sighting)))
            entry = maker.entry(photos)
            finest = entry["levels"][model.levels[-1]]
            guesses = [(tuple(guess["lineage"]), guess["probability"]) for guess in finest]
            for number, photo in zip(sighting, photos, strict=True):
                card = listed[number]
                card.guesses = guesses
                card.answer = tuple(entry["answer"]["lineage"]) if entry["answer"] else ()
                card.suggestion = card.label or guesses[0][0]
                card.doubtful = len(card.answer) < len(model.levels)
                card.unknown = entry["unknown"]
                card.box = photo.box
                assert photo.embedding is not None
                embeddings[number] = similarity.narrowed(photo.embedding)[0]
    return np.stack(embeddings)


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
    embeddings = []
    for card, photo in zip(listed, _scores(model, [card.record for card in listed]), strict=True):
        card.box = photo.box
        assert photo.embedding is not None
        embeddings.append(similarity.narrowed(photo.embedding)[0])
    return np.stack(embeddings)


def boxes_in(prediction: Prediction) -> list[Box | None]:
    """Gives the subject that the model found in each photo of a batch, if it looks for one."""
    found = getattr(prediction, "box", None)
    if found is None:
        return [None] * len(prediction.paths)
    return [Box(*sides) for sides in np.asarray(found).tolist()]


def _scores(model: Model, records: Sequence[Record]) -> Generator[entries.Scores, None, None]:
    """Goes by way of the trunk's cache, so that training on these photos finds them there."""
    given_boxes = (record.box for record in records)
    with contextlib.closing(in_jax(model).predict_records(records, embeddings=True)) as batches:
        for batch in batches:
            photos = entries.photo_by_photo([batch], model.calibrator, embeddings=True)
            for photo, box in zip(photos, boxes_in(batch), strict=True):
                yield photo._replace(box=next(given_boxes) or box)
