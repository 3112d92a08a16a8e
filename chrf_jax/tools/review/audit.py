"""Audits a data set with a run's embeddings, and writes the tables and the page."""

import contextlib
import logging
from collections.abc import Sequence

import numpy as np

from chrf_jax.data.dataset import Dataset
from chrf_jax.inference import duplicates
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.methods.chrf import closed_form
from chrf_jax.reporting.blocks import Block
from chrf_jax.runs.run import Run
from chrf_jax.tools.review import (
    answers,
    cards,
    findings,
    listings,
    page,
    scoring,
    similarity,
    training_photos,
)
from chrf_jax.tools.review.cards import Card
from chrf_jax.tools.review.findings import Findings
from chrf_jax.training.mixing import ZeroShot
from chrf_jax.utils import files, tables
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

TRAINED_BACKBONE = (
    "This run trained its whole network, which may have memorised wrong labels, so that they look "
    "right. It also finds only exact copies. A run with --config=fast audits better."
)


def audit(run_folder: str, output: str, data_root: str | None, most_shown: int) -> list[Block]:
    """Gives a summary for the terminal. most_shown: how many suspects the page may list."""
    if most_shown < 0:
        raise UserError(f"--suspects is {most_shown}, but must be 0 or more.")
    run = Run.open(run_folder)
    folder = files.empty_output(output)
    dataset, data = training_photos.read(run, data_root)
    finest_labels = {record.labels[-1] for record in dataset.records()} - {-1}
    if len(finest_labels) < 2:
        raise UserError("The data has one class, and an audit needs two. Pass others as --data.")
    caveats = []
    if not run.settings.train.caches_trunk:
        log.warning(TRAINED_BACKBONE)
        caveats.append(TRAINED_BACKBONE)

    labelled = training_photos.as_cards(dataset)
    model = Model(run)
    records = list(dataset.records())
    cache = in_jax(model).trunk_cache(records)
    clusters = duplicates.find(records, cache.grid) if cache else {}
    with contextlib.closing(answers.predictions(model, labelled)) as batches:
        embeddings = (np.asarray(batch.embedding) for batch in batches)
        features = scoring.stack_on_disk(embeddings, len(labelled))
    log.info("Checking each label against the other photos.")
    penalty = run.settings.train.ridge_penalty
    found = findings.find(
        dataset, features, clusters, penalty, most_shown, _zero_shot(model, dataset)
    )

    _find_similar(labelled, features)
    _note_findings(labelled, found)
    summary = listings.summary(found)
    contents = page.Contents(
        kind="audit",
        run=run,
        data=data,
        taxonomy=dataset.taxonomy,
        cards=labelled,
        order=_ordered(labelled, found),
        roots=training_photos.roots(dataset, labelled, data),
        caveats=caveats,
        findings=[*summary, *listings.for_the_page(found)],
    )
    texts = {name: tables.as_csv(rows(found)) for name, rows in listings.FILES.items()}
    page.write(folder, contents, texts)
    return summary


def _zero_shot(model: Model, dataset: Dataset) -> ZeroShot | None:
    """Gives what the run's names say of the photos, if it has a name for every class of theirs."""
    backend, records = in_jax(model), list(dataset.records())
    places = {path[-1]: label for label, path in enumerate(model.run.taxonomy.paths)}
    names = dataset.taxonomy.names[-1]
    if not backend.method.use_names or not places.keys() >= set(names):
        return None
    cache = backend.cached_looks(records)
    assert cache, "a run that uses names caches its trunk"
    joints = [
        closed_form.unit_joints(backend.method, cache.load(each)[None])[0] for each in records
    ]
    vectors = np.asarray(backend.variables["params"]["names"]["vectors"])
    labels = np.array([record.labels[-1] for record in records])
    return ZeroShot(np.array(joints), vectors[[places[name] for name in names]], labels)


def _find_similar(labelled: Sequence[Card], features: np.ndarray) -> None:
    blocks = np.split(features, range(similarity.BLOCK, len(features), similarity.BLOCK))
    narrow = np.concatenate(list(map(similarity.narrowed, blocks)))
    groups = cards.sighting_numbers(labelled)
    step = len(labelled) // cards.MOST_COMPARED + 1
    nearest = similarity.nearest(narrow, groups, narrow[::step], groups[::step], cards.SIMILAR)
    for card, places in zip(labelled, nearest, strict=True):
        card.similar = [place * step for place in places]


def _note_findings(labelled: Sequence[Card], found: Findings) -> None:
    for card in labelled:
        card.suggestion = card.label
    for suspect in found.suspects:
        card = labelled[suspect.photo.number]
        guesses = [(card.label, 1 - suspect.score), (suspect.suggestion, suspect.probability)]
        card.guesses = guesses[::-1] if suspect.odds > 1 else guesses
    for suspect, neighbours in found.shown:
        card = labelled[suspect.photo.number]
        card.suggestion = suspect.suggestion
        card.doubtful = True
        card.likely_wrong = suspect.likely_wrong
        # The last place shows what its label looks like, so that the two can be compared.
        evidence = [photo.number for photo in (suspect.duplicate, *neighbours.similar) if photo]
        last = [photo.number for photo in neighbours.with_its_label]
        first = [number for number in dict.fromkeys(evidence) if number not in last]
        card.similar = first[: cards.SIMILAR - len(last)] + last
    for number, members in enumerate(found.duplicates, 1):
        for photo in members:
            labelled[photo.number].duplicates = number


def _ordered(labelled: Sequence[Card], found: Findings) -> list[int]:
    """Puts the most suspect first, and those that could not be checked last."""
    suspects = [suspect for suspect, _ in found.shown] + found.suspects
    numbers = [suspect.photo.number for suspect in suspects] + list(range(len(labelled)))
    sightings = cards.by_sighting(labelled, dict.fromkeys(numbers))
    return [number for sighting in sightings for number in sighting]
