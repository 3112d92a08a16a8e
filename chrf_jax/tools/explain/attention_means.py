"""Averages the measures of one model's attention over many photos, by running sums."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chrf_jax.evaluation.metrics import Z95
from chrf_jax.tools.explain import measures
from chrf_jax.tools.explain.attention import Attention
from chrf_jax.tools.explain.cub_annotations import CubAnnotations
from chrf_jax.tools.explain.gaze import Fixations, Gaze
from chrf_jax.tools.explain.geometry import Size, gaussians

RASTER = 96, 96  # stretched over the photo, which keeps shares of its area as they are
CENTRED_BLOB = gaussians(np.array([[0.5, 0.5]]), 1 / 4, RASTER)
NEAREST_PART = "nearest_part/"  # how the key of each part's measure starts

Scores = dict[str, float]  # by measure
Means = dict[str, dict[str, dict[str, dict[str, Any]]]]  # [measure][source][level]


class RunningMeans:
    """Keeps the count, the sum and the sum of squares of each measure, source and level."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, level: str, by_source: Mapping[str, Scores]) -> None:
        for source, scores in by_source.items():
            for measure, value in scores.items():
                self._sums[measure, source, level] += (1, value, value**2)

    def with_intervals(self) -> Means:
        """Gives each mean, with its normal 95% interval if it is of two photos or more."""
        means: Means = {}
        for (measure, source, level), (count, total, squares) in self._sums.items():
            mean = total / count
            interval = None
            if count > 1:
                variance = max(squares / count - mean**2, 0)
                margin = Z95 * (variance / (count - 1)) ** 0.5
                interval = [mean - margin, mean + margin]
            by_level = means.setdefault(measure, {}).setdefault(source, {})
            by_level[level] = {"mean": mean, "interval": interval, "photos": int(count)}
        return means


class AttentionMeans:
    """A map's source is the model, people, or one of two baselines that ignore the photo.

    People see few of the photos, so beside them every source is averaged over just those.
    """

    def __init__(
        self, levels: Sequence[str], annotations: CubAnnotations, gaze: Gaze | None
    ) -> None:
        self._levels = levels
        self._annotations = annotations
        self._gaze = gaze
        self.of_all_photos = RunningMeans()
        self.beside_people = RunningMeans()
        self.empty_maps: Counter[str] = Counter()
        self.gaze_points = 0

    def add(self, photo: str, attention: Attention) -> None:
        size = attention.size
        model_maps = [attention.view.spread(heat, RASTER) for heat in attention.maps.levels]
        fixations = self._gaze.on(photo, size) if self._gaze else []
        people_maps = [level.heat(RASTER) for level in fixations]
        self.gaze_points += sum(len(level.points) for level in fixations)

        # The baselines are as blind as the model to the margins that its crop takes off.
        uniform = attention.view.seen(RASTER).round()
        blob = uniform * CENTRED_BLOB
        of_uniform = self._of_one_map(uniform, photo, size)
        of_blob = self._of_one_map(blob, photo, size)

        for depth, level in enumerate(self._levels):
            heat = model_maps[depth]
            if not heat.any():  # Grad-CAM can be 0 everywhere
                self.empty_maps[level] += 1
                continue
            of_model = self._of_one_map(heat, photo, size) | _between_levels(model_maps, depth)
            if attention.maps.regions:
                of_model |= _of_regions(attention, depth)
            scores = {"model": of_model, "uniform": of_uniform, "blob": of_blob}
            self.of_all_photos.add(level, scores)

            if fixations and len(fixations[depth].points):
                people = people_maps[depth]
                of_people = self._of_one_map(people, photo, size)
                of_people |= _between_levels(people_maps, depth)
                scores = _in_common(scores | {"people": of_people})
                scores["model"] |= _against_gaze(heat, fixations[depth], people)
                scores["blob"] |= _against_gaze(blob, fixations[depth], people)
                self.beside_people.add(level, scores)

    def _of_one_map(self, heat: np.ndarray, photo: str, size: Size) -> Scores:
        scores = {"coverage": 100 * float(measures.coverage(heat))}
        peak = measures.peak(heat)
        if photo in self._annotations.boxes:
            x, y, width, height = self._annotations.boxes[photo]
            box = np.divide((x, y, x + width, y + height), size + size)
            scores["on_bird"] = 100 * measures.share_in_box(heat, box)
            scores["peak_on_bird"] = 100 * measures.share_in_box(peak, box)
        parts = self._annotations.parts.get(photo)
        if parts:
            names = np.array([name for name, _, _ in parts])
            places = np.array([(x, y) for _, x, y in parts])
            shares = measures.nearest_shares(peak, places, size)
            for name in self._annotations.part_names:
                scores[NEAREST_PART + name] = 100 * float(shares[names == name].sum())
        return scores


def _in_common(by_source: Mapping[str, Scores]) -> dict[str, Scores]:
    """Keeps the measures that both have, since the model or people may lack a coarser map."""
    shared = by_source["model"].keys() & by_source["people"].keys()
    kept = {}
    for source, scores in by_source.items():
        kept[source] = {measure: value for measure, value in scores.items() if measure in shared}
    return kept


def _between_levels(maps: Sequence[np.ndarray], depth: int) -> Scores:
    scores = {}
    if depth > 0 and maps[depth - 1].any():
        scores["overlap"] = 100 * measures.overlap(maps[depth], maps[depth - 1])
    if depth > 0 and maps[0].any():
        change = measures.coverage(maps[depth]) - measures.coverage(maps[0])
        scores["coverage_change"] = 100 * float(change)
    return scores


def _of_regions(attention: Attention, depth: int) -> Scores:
    """A region counts by its weight in the level's map, so one that is off does not count."""
    masks = attention.maps.regions[depth].transpose(2, 0, 1)
    regions = attention.view.spread(masks, RASTER)
    mean = np.average(measures.coverage(regions), weights=regions.sum((1, 2)))
    return {"region_coverage": 100 * float(mean)}


def _against_gaze(heat: np.ndarray, fixations: Fixations, people: np.ndarray) -> Scores:
    return {
        "nss": measures.nss(heat, fixations.points),
        "correlation": measures.correlation(heat, people),
        "auc": measures.auc(heat, fixations.points),
    }
