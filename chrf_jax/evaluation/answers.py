"""What a method answered on a split, image by image."""

import dataclasses
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import decoding
from chrf_jax.evaluation.decoding import Ranking
from chrf_jax.methods.method import Prediction

TOP_K = 5


@dataclasses.dataclass(frozen=True)
class Answers:
    ids: list[str]
    labels: np.ndarray  # [images, levels]
    outputs: dict[str, list[Ranking]]  # each of the method's, and `tree`
    main_output: str
    statistics: dict[str, np.ndarray]  # [images] each
    calibration_photos: int = 0

    @property
    def main(self) -> list[Ranking]:
        return self.outputs[self.main_output]


def collect(
    batches: Iterable[Prediction],
    records: Sequence[Record],
    ancestors: Sequence[Sequence[int]],
    main_output: str,
    calibration_photos: int,
) -> Answers:
    """Keeps the best few classes of each prediction."""
    kept = []
    for log_probs, paths, _, statistics in batches:
        outputs = {name: decoding.independent(output, TOP_K) for name, output in log_probs.items()}
        outputs["tree"] = decoding.along_tree(paths, ancestors, TOP_K)
        kept.append((outputs, statistics))
    outputs, statistics = jax.tree.map(lambda *parts: np.concatenate(parts), *kept)
    ids, labels = [r.id for r in records], np.array([r.labels for r in records])
    return Answers(ids, labels, outputs, main_output, statistics, calibration_photos)
