"""Says which photos are left out together, when each is answered by a fit without it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chrf_jax.data import groups
from chrf_jax.data.dataset import Record
from chrf_jax.training import visits

FEWEST_GROUPS = 10  # with fewer, a fit without one of them is too unlike the whole


class Folds(NamedTuple):
    labels: np.ndarray  # [photos], at the finest level
    numbers: np.ndarray  # [photos]: equal within a group
    neighbours: Mapping[int, np.ndarray]  # for a fold, the photos of the same visit

    @classmethod
    def of(cls, records: Sequence[Record], mean_patches: np.ndarray) -> "Folds":
        labels = np.array([record.labels[-1] for record in records])
        _, numbers = np.unique(list(map(groups.key, records)), return_inverse=True)
        return cls(labels, numbers, visits.neighbours(mean_patches, labels, numbers))

    def among(self, rows: np.ndarray) -> "Folds":
        """Keeps those photos, which must be in order, and numbers them anew."""
        kept = set(self.numbers[rows].tolist()) & self.neighbours.keys()
        neighbours = {n: np.flatnonzero(np.isin(rows, self.neighbours[n])) for n in kept}
        return Folds(self.labels[rows], self.numbers[rows], neighbours)

    def telling_rows(self) -> np.ndarray:
        """A class's only group says nothing of how well the class is known once it is learnt."""
        folds_of_class = defaultdict(set)
        for label, fold in zip(self.labels, self.numbers, strict=True):
            folds_of_class[label].add(fold)
        rows = np.flatnonzero([n >= 0 and len(folds_of_class[n]) > 1 for n in self.labels])
        return rows if len(set(self.numbers[rows])) >= FEWEST_GROUPS else rows[:0]
