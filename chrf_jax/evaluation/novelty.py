"""Novelty, or open-set detection: how unfamiliar a photo is, apart from how unsure its answer is.

Probabilities sum to 1, so they cannot say that no class fits. The scores before them can. A photo's
familiarity at a level is how far its best class leads the others, against how far that class
usually leads on its own photos, and against the scatter among the others. If names
are used, a photo is also more familiar the nearer it lies to its answer's name.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chrf_jax.methods.prediction import NAME_COSINE, WITHOUT_PHOTOS
from chrf_jax.utils.arrays import Array, library_of

UNKNOWN = 0.95  # a photo is unknown if more than this share of known photos look more familiar
UNKNOWN_ABOVE = 0.98  # the same for a coarser level, at which a new class is less like the old ones
FOREIGN = 0.998  # and for all levels together, beyond which it gets no answer at all
FINEST = -2  # the finest level's column in the shares, before that of all levels together
QUANTILES = np.linspace(0, 1, 501)
PRIOR_CLASSES = 6  # a few classes tell little of their scatter, so the usual one counts as so many
NAME_SHARE = 0.5  # the cosine to a trusted name counts so much beside the lead
LOWEST = -1e4  # a log-probability that stands for none


class Leads(NamedTuple):
    """Says how far the best class stands out from the others. Each field is [photos, levels]."""

    best: np.ndarray  # the class
    lead: np.ndarray  # its score above the mean of the others
    squares: np.ndarray  # the others' summed squares about their mean
    own_lead: np.ndarray  # the true class's lead

    @classmethod
    def of(cls, log_probs: Sequence[Array], labels: np.ndarray | None = None) -> "Leads":
        """Measures each level's scores. Without labels, the best class counts as the true one."""
        xp = library_of(log_probs[0])
        levels = [
            cls._of_level(level, None if labels is None else labels[:, index])
            for index, level in enumerate(log_probs)
        ]
        return cls(*[xp.stack(field, 1) for field in zip(*levels, strict=True)])

    @classmethod
    def _of_level(cls, log_probs: Array, labels: np.ndarray | None) -> "Leads":
        xp = library_of(log_probs)
        photos, classes = log_probs.shape
        scores = xp.fmax(xp.asarray(log_probs, float), LOWEST)
        scores -= scores.mean(1, keepdims=True)
        best = scores.argmax(1)
        top = scores.max(1)
        own = top if labels is None else scores[range(photos), labels]

        # The scores now sum to 0, so if one is x, the mean of the others is −x / others.
        others = max(classes - 1, 1)
        score_to_lead = 1 + 1 / others
        is_best = best[:, None] == xp.arange(classes)
        deviations = xp.where(is_best, 0, scores + top[:, None] / others)
        squares = (deviations**2).sum(1)
        return cls(best, score_to_lead * top, squares, score_to_lead * own)


@dataclasses.dataclass(frozen=True)
class Novelty:
    """Holds how familiar known photos look. Its fields are the keys of novelty.json."""

    photos: int  # known ones, which the model had not learnt from
    usual_leads: Sequence[Sequence[float]]  # [level][class]
    usual_scatter: Sequence[float]  # [level]
    quantiles: Sequence[Sequence[float]]  # of their familiarity at each level, then at all together
    drawn_from: str = ""  # marks the split that they are of, on which 5% are flagged by design
    name_weight: float = 0.0  # multiplies the cosine to the answer's name
    usual_familiarity: Sequence[
        float
    ] = ()  # without that. It stands in for a class without photos.

    def shares(
        self, log_probs: Sequence[Array], statistics: Mapping[str, Array] | None = None
    ) -> Array:
        """Gives the share of known photos that look more familiar, as [batch, levels + 1].

        The last column is for all levels together. `log_probs` are from before calibration.
        """
        xp = library_of(log_probs[0])
        leads = Leads.of(log_probs)
        usual = [
            xp.asarray(by_class)[leads.best[:, level]]
            for level, by_class in enumerate(self._usual_lead_arrays)
        ]
        class_counts = [len(by_class) for by_class in self.usual_leads]
        familiarity = _familiarity(leads, xp.stack(usual, 1), self.usual_scatter, class_counts)
        if self.usual_familiarity and statistics:
            is_by_name = statistics[WITHOUT_PHOTOS][:, None] > 0
            familiarity = xp.where(is_by_name, np.array(self.usual_familiarity), familiarity)
            familiarity += self.name_weight * statistics[NAME_COSINE][:, None]
        shares = 1 - _rank_among(familiarity, self._quantile_array)

        # Among few known photos, a known one is often the least familiar. So with few of them,
        # the finest level's share stays too low to call a photo unknown.
        ceilings = np.ones(len(class_counts) + 1)
        ceilings[FINEST] = self.photos / (self.photos + 1)
        return xp.minimum(shares, ceilings)

    @functools.cached_property
    def _usual_lead_arrays(self) -> list[np.ndarray]:
        return [np.array(by_class) for by_class in self.usual_leads]

    @functools.cached_property
    def _quantile_array(self) -> np.ndarray:
        return np.array(self.quantiles)


def at_finest(shares: Array) -> Array:
    """Picks the novelty that users see from `Novelty.shares`, which is the finest level's."""
    return shares[:, FINEST]


def is_unknown(shares: np.ndarray) -> np.ndarray:
    """Tells for each photo whether it seems to be of no class that the model knows."""
    return at_finest(shares) > UNKNOWN


def fit(
    batches: Iterable[Leads],
    counts: Sequence[int],
    labels: np.ndarray | None,
    groups: Sequence[str],
    name_cosines: np.ndarray | None = None,
    trust_in_names: float = 0.0,
) -> Novelty:
    """Learns from held-out photos how familiar known ones look. `counts` has each level's classes.

    Without `labels` [photos, levels], every class counts as leading alike. The cosines [photos] to
    the names count as far as the names are trusted.
    """
    leads = Leads(*[np.concatenate(field) for field in zip(*batches, strict=True)])
    _, group_of_photo = np.unique(groups, return_inverse=True)
    usual_by_class = [[1.0] * classes for classes in counts]
    usual_by_photo = np.ones(leads.lead.shape)
    if labels is not None:
        for level, classes in enumerate(counts):
            usual_by_class[level], usual_by_photo[:, level] = _usual_leads(
                leads, level, labels[:, level], classes, group_of_photo
            )

    degrees_of_freedom = np.maximum(np.subtract(counts, 2), 1)
    scatter = np.median(leads.squares, 0) / degrees_of_freedom
    familiarity = _familiarity(leads, usual_by_photo, scatter, counts)
    name_weight, usual_familiarity = 0.0, []
    if name_cosines is not None:
        usual_familiarity = np.median(familiarity, 0).tolist()
        spreads = familiarity[:, FINEST].std() / max(name_cosines.std(), 1e-6)
        name_weight = float(NAME_SHARE * trust_in_names * spreads)
        familiarity += name_weight * name_cosines[:, None]
    quantiles = np.quantile(familiarity, QUANTILES, 0, method="weibull")
    return Novelty(
        photos=len(familiarity),
        usual_leads=usual_by_class,
        usual_scatter=scatter.tolist(),
        quantiles=quantiles.T.round(5).tolist(),
        name_weight=name_weight,
        usual_familiarity=usual_familiarity,
    )


def _usual_leads(
    leads: Leads, level: int, labels: np.ndarray, classes: int, group_of_photo: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Gives each class's mean lead on its own photos, and that of each photo's best class.

    The latter leaves out the photo's own group, since a new photo's group has not counted either.
    """
    own_lead = leads.own_lead[:, level]
    best = leads.best[:, level]
    prior = max(own_lead.mean(), 1e-6)  # which counts as one photo of each class
    least = prior / 4
    sums = np.bincount(labels, own_lead, classes) + prior
    sizes = np.bincount(labels, minlength=classes) + 1
    by_class = np.maximum(sums / sizes, least)

    # A cell is the photos of one group that have one label.
    _, cell = np.unique(group_of_photo * classes + labels, return_inverse=True)
    counted_for_best = best == labels
    left_out_sum = counted_for_best * np.bincount(cell, own_lead)[cell]
    left_out_size = counted_for_best * np.bincount(cell)[cell]
    by_photo = np.maximum((sums[best] - left_out_sum) / (sizes[best] - left_out_size), least)
    return by_class.tolist(), by_photo


def _familiarity(
    leads: Leads, usual: np.ndarray, scatter: ArrayLike, counts: Sequence[int]
) -> np.ndarray:
    """Gives the logarithm of each level's familiarity and their mean, as [photos, levels + 1]."""
    xp = library_of(leads.lead)
    degrees_of_freedom = np.maximum(np.subtract(counts, 2), 0)
    squares = leads.squares + np.multiply(PRIOR_CLASSES, scatter)
    variance = squares / (degrees_of_freedom + PRIOR_CLASSES)
    spread = xp.where(degrees_of_freedom > 0, xp.sqrt(variance + 1e-12), 1)
    levels = xp.log(leads.lead / usual / spread + 1e-6)
    return xp.column_stack([levels, levels.mean(1)])


def _rank_among(values: Array, quantiles: np.ndarray) -> Array:
    """Places values [batch, columns] among each column's quantiles, linearly from 0 to 1.

    It averages how much of each step between two quantiles is passed, which ONNX can do too.
    """
    xp = library_of(values)
    values = values[..., None]
    passed = (values - quantiles[:, :-1]) / np.maximum(np.diff(quantiles), 1e-12)
    return xp.where(values >= quantiles[:, 1:], 1, xp.maximum(passed, 0)).mean(2)
