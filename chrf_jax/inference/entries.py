"""From a network's predictions to the entries that `Model.predict` gives."""

import dataclasses
import difflib
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chrf_jax.data import taxa
from chrf_jax.evaluation import decoding, novelty, selective
from chrf_jax.evaluation.calibrator import Calibrator
from chrf_jax.evaluation.decoding import Ranking
from chrf_jax.evaluation.selective import Rule
from chrf_jax.inference.closer_look import Look
from chrf_jax.utils.arrays import log_softmax
from chrf_jax.utils.boxes import WHOLE, Box
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Taxonomy, plain

log = logging.getLogger(__name__)


class Scores(NamedTuple):
    """Of one photo, or of one group of photos. Each array has one row."""

    levels: list[np.ndarray]  # calibrated log-probabilities, [1, classes] a level
    paths: np.ndarray  # [1, finest classes]
    embedding: np.ndarray | None  # [1, D]
    novelty: np.ndarray | None  # [1, levels + 1]
    box: Box = WHOLE  # of the subject
    shows_nothing: bool = False

    @classmethod
    def of(cls, look: Look, calibrator: Calibrator, embeddings: bool) -> "Scores":
        prediction, shares = calibrator.apply(look.prediction)
        return cls(
            levels=prediction.log_probs[calibrator.method_output],
            paths=prediction.paths,
            embedding=prediction.embedding if embeddings else None,
            novelty=shares,
            box=look.box,
            shows_nothing=bool(calibrator.shows_nothing(look.prediction)[0]),
        )


@dataclasses.dataclass(frozen=True)
class EntryMaker:
    """What a caller has asked to be told."""

    taxonomy: Taxonomy
    rule: Rule
    calibrated: bool  # if not, it gives scores in place of probabilities
    top_k: int = 1
    decode: str = "tree"
    allowed: np.ndarray | None = None  # [finest classes]
    subjects: int = 1

    def __post_init__(self) -> None:
        if self.decode not in ("tree", "independent"):
            raise UserError(f"decode is '{self.decode}', but must be tree or independent.")
        if self.top_k < 1:
            raise UserError(f"top_k is {self.top_k}, but must be 1 or more.")
        if self.subjects < 1:
            raise UserError(f"subjects is {self.subjects}, but must be 1 or more.")

    def entry(self, photos: Sequence[Scores]) -> dict[str, Any]:
        """One answer for all of them. A sighting's empty frames do not count against the rest."""
        scores = mean_of([photo for photo in photos if not photo.shows_nothing] or photos)
        rankings = self._ranked(scores)
        (depth,) = selective.depths(rankings, scores.novelty, self.taxonomy.ancestors, self.rule)
        guesses = [self._guesses(level, ranking) for level, ranking in enumerate(rankings)]
        answer = {"level": self.taxonomy.levels[depth - 1], **guesses[depth - 1][0]}
        share = None if scores.novelty is None else float(scores.novelty[0, -2])
        entry = {
            "levels": dict(zip(self.taxonomy.levels, guesses, strict=True)),
            "answer": answer if depth and not scores.shows_nothing else None,
            "novelty": share,
            "unknown": scores.shows_nothing or (share or 0) > novelty.UNKNOWN,
            "box": [round(float(side), 4) for side in photos[0].box],
        }
        return entry if scores.embedding is None else entry | {"embedding": scores.embedding[0]}

    def by_group(
        self, photos: Sequence[tuple[str | None, list[Scores]]], groups: Sequence[Hashable]
    ) -> list[dict[str, Any]]:
        """In the order in which they first appear. A photo of no group, such as NaN, is alone.

        Each photo comes with its subjects. Only a photo that is alone may have several.
        """
        if len(photos) != len(groups):
            raise UserError(
                f"There are {len(photos)} photos, but groups has {len(groups)} entries."
            )
        members = defaultdict(list)
        for (path, subjects), group in zip(photos, groups, strict=True):
            is_alone = group is None or str(group) in ("", "nan", "<NA>")
            if subjects:
                members[object() if is_alone else group].append((group, path, subjects))
        found = []
        for rows in members.values():
            (group, *_), paths, by_photo = zip(*rows, strict=True)
            if len(rows) > 1 and self.subjects > 1:
                raise UserError(
                    "Several subjects cannot be followed through a sighting's photos. "
                    "Ask for subjects or for groups."
                )
            for subject in zip(*by_photo, strict=True):
                about = {"path": paths[0], "group": group, "paths": [*paths]}
                found.append(about | self.entry(subject))
        return found

    def _ranked(self, scores: Scores) -> list[Ranking]:
        """Classes off the list get no probability, and no place."""
        ancestors, levels, paths = self.taxonomy.ancestors, scores.levels, scores.paths
        counts = self.taxonomy.class_counts
        if self.allowed is not None:
            masks = [np.bincount(level, self.allowed) > 0 for level in ancestors]
            levels = [_given(mask, level) for mask, level in zip(masks, levels, strict=True)]
            paths, counts = _given(self.allowed, paths), [int(mask.sum()) for mask in masks]
        if self.decode == "tree":
            rankings = decoding.along_tree(paths, ancestors, self.top_k)
        else:
            rankings = decoding.independent(levels, self.top_k)
        return [Ranking(c[:, :n], p[:, :n]) for (c, p), n in zip(rankings, counts, strict=True)]

    def _guesses(self, level: int, ranking: Ranking) -> list[dict[str, Any]]:
        lineages = self.taxonomy.lineages[level]
        guesses = []
        for label, p in zip(ranking.classes[0], ranking.probabilities[0], strict=True):
            guess = {"name": lineages[label][-1], "probability": float(p)}
            if not self.calibrated:
                guess |= {"probability": None, "score": float(p)}
            guesses.append(guess | {"lineage": list(lineages[label])})
        return guesses


def _given(allowed: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    # The floor keeps the least likely class on the list ahead of all that are off it.
    conditional = log_softmax(np.where(allowed, np.fmax(log_probs, -1e30), -np.inf))
    return np.where(allowed, np.maximum(conditional, -80), -np.inf)


def mean_of(photos: Sequence[Scores]) -> Scores:
    """One row for a group: its photos' mean. A burst repeats itself, so it earns no more trust."""
    if len(photos) == 1:
        return photos[0]

    def mean(log_probs: Iterable[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(list(log_probs))
        return np.logaddexp.reduce(rows, keepdims=True) - np.log(len(rows))

    levels, paths, embeddings, shares, _, is_empty = zip(*photos, strict=True)
    embedding = novelty_share = None
    if embeddings[0] is not None:
        embedding = np.concatenate(embeddings).sum(0, keepdims=True)
        embedding /= max(np.linalg.norm(embedding), 1e-12)
    if shares[0] is not None:
        novelty_share = np.concatenate(shares).mean(0, keepdims=True)
    mean_levels = [mean(level) for level in zip(*levels, strict=True)]
    return Scores(mean_levels, mean(paths), embedding, novelty_share, WHOLE, all(is_empty))


def allowed_by(names: Sequence[str], taxonomy: Taxonomy) -> np.ndarray:
    """[finest classes]: those at or below any of the names. `Family/Species` picks a namesake."""
    places, spelt = defaultdict(set), {}
    for label, path in enumerate(taxonomy.paths):
        for end in range(1, len(path) + 1):
            ways = ["/".join(path[start:end]) for start in range(end)]
            if taxa.is_epithet(path[end - 1]):
                ways.append(" ".join(path[:end][-2:]))
            for name in ways:
                places[plain(name)].add(label)
                spelt[plain(name)] = name
    asked = [name for name in dict.fromkeys(names) if plain(name)]
    if not asked:
        raise UserError("The list of names to answer with is empty.")

    def with_suggestion(name: str) -> str:
        close = difflib.get_close_matches(plain(name), places, n=1, cutoff=0.8)
        return f"{name} (did you mean {spelt[close[0]]}?)" if close else name

    lacking = [name for name in asked if plain(name) not in places]
    shown = [*map(with_suggestion, lacking[:10]), *lacking[10:]]
    if len(lacking) == len(asked):
        raise UserError(f"The model has none of these names: {some(shown, 10)}.")
    if lacking:
        log.warning(
            "The model lacks %d of the names, and cannot give them: %s.",
            len(shown),
            some(shown, 200),
        )
    allowed = np.zeros(len(taxonomy.paths), bool)
    allowed[[label for name in asked for label in places.get(plain(name), ())]] = True
    log.info(
        "Answers keep to %d of %d classes. Probabilities are conditional on that list: they take "
        "it that the photo shows one of them.",
        allowed.sum(),
        len(allowed),
    )
    return allowed
