"""A trained model."""

import functools
import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from chrf_jax.base import files
from chrf_jax.base.calls import public_call
from chrf_jax.base.errors import UserError
from chrf_jax.data import given
from chrf_jax.evaluation import answering
from chrf_jax.inference import devices, naming, trained
from chrf_jax.inference.naming import Naming, Scores
from chrf_jax.runs.folder import RESULTS_FILE, Run

Photo = str | os.PathLike[str] | Image.Image | np.typing.ArrayLike

BATCH_SIZE = 8


class Model:
    """What `chrf_jax.train` and `chrf_jax.load` give."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._run = Run.open(run)
        self._trained = trained.restore(self._run)
        self._predictor = self._trained.predictor
        self._decoding = self._predictor.preparation.decoding
        # Cached, so that a loop of calls gets each remark once.
        self._rule = functools.cache(
            functools.partial(answering.rule_for, self._predictor.judge.calibration)
        )
        self._allowed = functools.lru_cache(
            functools.partial(naming.allowed_by, taxonomy=self._run.taxonomy)
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels' names, coarse to fine."""
        return self._run.taxonomy.levels

    @property
    def results(self) -> dict[str, Any]:
        """What the run's results.json holds."""
        if not self._run.has(RESULTS_FILE):
            raise UserError(f"{self._run.folder} is not finished. Resume it, or call evaluate().")
        return Run(self._run.folder).read_json(RESULTS_FILE)

    def evaluate(
        self,
        data: str | os.PathLike[str] | None = None,
        split: str = "test",
        *,
        min_confidence: float | None = None,
        accuracy: float | None = None,
        output: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Gives results for a split of the run's data, or of other data, matched by name.

        `output` names a folder for results.json, predictions.csv and classes.csv.
        """
        with public_call():
            from chrf_jax.inference.evaluate import evaluate  # predicting needs no data readers

            root, folder = (os.fspath(path) if path else None for path in (data, output))
            rule = self._rule(min_confidence, accuracy)
            return evaluate(self._run, self._trained, root, split, rule, folder)

    def export(self, output: str | os.PathLike[str]) -> None:
        """Writes a small, new folder that `chrf_jax.load` and the commands take for the run."""
        with public_call():
            trained.export(self._run, self._trained, files.empty_output(output))

    def predict(
        self,
        photos: Photo | Iterable[Photo],
        *,
        top_k: int = 1,
        decode: str = "tree",
        min_confidence: float | None = None,
        accuracy: float | None = None,
        only: str | Iterable[str] | None = None,
        groups: Iterable[Hashable] | None = None,
        embeddings: bool = False,
    ) -> list[dict[str, Any]]:
        """Names each photo: a path, a folder, a Pillow image, or a uint8 array [height, width, 3].

        An entry has the `path`; `levels`, each a list of `name`, `probability` and `lineage`, the
        best first; the `answer`, which is the deepest of those that can be trusted, or None;
        `novelty`, the share of known photos that look more familiar; and `unknown`.

        decode: `"tree"` gives one path through the taxonomy, `"independent"` each level by itself.
        min_confidence: an answer must be this probable. The levels below it are left empty.
        accuracy: the same, with the threshold that makes this share of answers right.
        only: names at any level, to which answers keep. Probabilities are conditional on them.
        groups: a sighting for each photo. Gives an entry a sighting, with its `group` and `paths`.
        embeddings: adds `embedding`, a float32 vector with unit norm.
        """
        names = [only] if isinstance(only, str) else only
        allowed = None if names is None else self._allowed(tuple(map(str, names)))
        rule = self._rule(min_confidence, accuracy)
        asked = Naming(self._run.taxonomy, top_k, decode, rule, allowed, embeddings)
        batches = self._scores(photos, embeddings)
        if groups is not None:
            return _by_group(batches, groups, asked)
        return [
            {"path": path, **entry}
            for paths, scores in batches
            for path, entry in zip(paths, asked.entries(scores), strict=True)
        ]

    def _scores(
        self, photos: Any, embeddings: bool
    ) -> Iterator[tuple[Sequence[str | None], Scores]]:
        # Only the small prepared squares are kept, however large the photos are.
        prepare, judge = self._predictor.preparation, self._predictor.judge
        remaining = ((path, prepare(image)) for path, image in given.photos(photos, self._decoding))
        while batch := list(itertools.islice(remaining, devices.round_up(BATCH_SIZE))):
            paths, pixels = zip(*batch, strict=True)
            # Padding keeps to two shapes, a photo and a full batch, and so to two compilations.
            size = devices.round_up(1 if len(pixels) == 1 else BATCH_SIZE)
            padded = np.stack([*pixels, *[pixels[-1]] * (size - len(pixels))])
            found, shares = judge.judged(self._predictor.predict(self._trained.variables, padded))
            embedding = found.embedding if embeddings else np.zeros((size, 0))
            scores = Scores(found.log_probs[judge.method_output], found.paths, embedding, shares)  # type: ignore[arg-type]
            yield paths, _rows(scores, slice(len(paths)))


def _by_group(
    batches: Iterable[tuple[Sequence[str | None], Scores]],
    given_groups: Iterable[Hashable],
    asked: Naming,
) -> list[dict[str, Any]]:
    """In the order in which they first appear. A photo with no group, None, NaN or "", is alone."""
    photos = [
        (path, _rows(s, slice(n, n + 1))) for paths, s in batches for n, path in enumerate(paths)
    ]
    if len(photos) != len(groups := list(given_groups)):
        raise UserError(f"There are {len(photos)} photos, but groups has {len(groups)} entries.")
    members: dict[Hashable, list[int]] = {}
    for number, group in enumerate(groups):
        alone = group is None or str(group) in ("", "nan", "<NA>")
        members.setdefault(object() if alone else group, []).append(number)
    entries = []
    for numbers in members.values():
        paths, scores = zip(*(photos[number] for number in numbers), strict=True)
        (entry,) = asked.entries(naming.together(scores))
        entries.append({"path": paths[0], "group": groups[numbers[0]], "paths": [*paths], **entry})
    return entries


def _rows(scores: Scores, rows: slice) -> Scores:
    return jax.tree.map(lambda each: each[rows], scores)
