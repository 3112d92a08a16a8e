"""Turns a network's scores into probabilities and a novelty, by what held-out photos have shown."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from chrf_jax.data import groups
from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import (
    calibration,
    coarse_calibration,
    decoding,
    metrics,
    novelty,
    selective,
)
from chrf_jax.evaluation.calibration import Calibration
from chrf_jax.evaluation.novelty import Novelty
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.methods.prediction import NAME_COSINE, PHOTOS, TRUNK, Prediction
from chrf_jax.utils import files
from chrf_jax.utils.arrays import library_of, map_arrays

TOP_K = 5

HeldOut = Callable[[], Iterable[Prediction]]  # gives the same predictions as often as it is called


@dataclasses.dataclass(frozen=True)
class Calibrator:
    """Without a calibration it leaves the scores as they are, and without a novelty gives none."""

    ancestors: selective.Ancestors
    method_output: str  # which of a prediction's `log_probs` is the method's answer
    decode: str  # `model.decode`, which says whether results count that or the best path
    calibration: Calibration | None = None
    novelty: Novelty | None = None
    prototypes: Prototypes | None = None

    def apply(self, prediction: Prediction) -> tuple[Prediction, np.ndarray | None]:
        """Gives the calibrated prediction, and its novelty [batch, levels + 1]."""
        shares = None
        if self.novelty:
            shares = self.novelty.shares(self._for_novelty(prediction), prediction.statistics)
            shares = library_of(shares).maximum(shares, self.shows_nothing(prediction)[:, None])
        if self.calibration:
            prediction = self.calibration.apply(prediction, self.method_output, self.ancestors)
        return prediction, shares

    def _for_novelty(self, prediction: Prediction) -> list[np.ndarray]:
        return prediction.log_probs.get(PHOTOS) or prediction.log_probs[self.method_output]

    def shows_nothing(self, prediction: Prediction) -> np.ndarray:
        """Gives [batch]: 1 for a photo without a subject, which is as unfamiliar as can be."""
        xp = library_of(prediction.paths)
        if not self.prototypes or not prediction.trunk:
            return xp.zeros(len(prediction.paths))
        return xp.asarray(self.prototypes.shows_nothing(prediction.trunk, prediction.paths), float)

    def score(self, predictions: Iterable[Prediction], records: Sequence[Record]) -> ScoredPhotos:
        """Ranks each photo's classes. It keeps only the best few, so that memory stays small."""
        batches = []
        for raw in predictions:
            prediction, shares = self.apply(raw)
            outputs = {
                name: decoding.independent(levels, TOP_K)
                for name, levels in prediction.log_probs.items()
            }
            outputs["tree"] = decoding.along_tree(prediction.paths, self.ancestors, TOP_K)
            statistics = {k: x for k, x in prediction.statistics.items() if not k.startswith(TRUNK)}
            batches.append((dict(sorted(outputs.items())), statistics, shares))
        outputs, statistics, shares = map_arrays(lambda *parts: np.concatenate(parts), *batches)
        return ScoredPhotos(
            ids=[record.id for record in records],
            groups=np.array([groups.key(record) for record in records]),
            labels=_labels(records),
            outputs=outputs,
            main_output="tree" if self.decode == "tree" else self.method_output,
            statistics=statistics,
            novelty=shares,
            calibration_photos=self.calibration.photos if self.calibration else 0,
            novelty_was_fitted_here=bool(
                self.novelty and self.novelty.drawn_from == _checksum(records)
            ),
        )

    def fit_novelty(
        self,
        held_out: HeldOut,
        records: Sequence[Record],
        by_class: bool,
        trust_in_names: float = 0.0,
    ) -> "Calibrator":
        """Learns how familiar known photos look.

        `by_class` says whether each class has enough photos to tell by how much it usually leads.
        """
        labels = _labels(records)
        leads = []
        cosines: list[float] = []
        start = 0
        for prediction in held_out():
            stop = start + len(prediction.paths)
            leads.append(novelty.Leads.of(self._for_novelty(prediction), labels[start:stop]))
            cosines.extend(prediction.statistics.get(NAME_COSINE, ()))
            start = stop
        class_counts = [max(level) + 1 for level in self.ancestors]
        keys = [groups.key(record) for record in records]
        fitted = novelty.fit(
            leads,
            class_counts,
            labels if by_class else None,
            keys,
            np.array(cosines) if cosines else None,
            trust_in_names,
        )
        fitted = dataclasses.replace(fitted, drawn_from=_checksum(records))
        return dataclasses.replace(self, novelty=fitted)

    def fit_calibration(
        self, held_out: HeldOut, records: Sequence[Record]
    ) -> tuple["Calibrator", ScoredPhotos]:
        """Fits the temperatures, the coarser levels and the thresholds, each on the one before.

        Also gives the held-out photos as the result scores them.
        """

        def scored_with(fitted: Calibration) -> ScoredPhotos:
            return dataclasses.replace(self, calibration=fitted).score(held_out(), records)

        labels = _labels(records)
        fitted = calibration.fit(held_out(), labels, self.ancestors, self.method_output)

        best_paths = scored_with(fitted).outputs["tree"]
        probabilities = decoding.best_probabilities(best_paths)
        right = metrics.best_classes(best_paths) == labels
        coarse = coarse_calibration.fit(probabilities, right, known=labels >= 0)
        fitted = dataclasses.replace(fitted, coarse=coarse)

        scored = scored_with(fitted)
        group_count = len(set(scored.groups))
        thresholds = selective.thresholds(
            scored.outputs["tree"], scored.novelty, labels, self.ancestors, group_count
        )
        fitted = dataclasses.replace(fitted, groups=group_count, thresholds=thresholds)
        return dataclasses.replace(self, calibration=fitted), scored


def _labels(records: Sequence[Record]) -> np.ndarray:
    return np.array([record.labels for record in records])


def _checksum(records: Sequence[Record]) -> str:
    return files.checksum(" ".join(record.key for record in records).encode())
