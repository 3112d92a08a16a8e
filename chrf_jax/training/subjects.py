"""Finds the training photos' subjects, and learns from them what a subject looks like."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from chrf_jax.data import groups, taxa
from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import presence
from chrf_jax.evaluation.presence import ClassMeans, Prototypes
from chrf_jax.inference.cached_looks import CachedLooks
from chrf_jax.inference.closer_look import Look
from chrf_jax.training.name_vectors import BACKGROUNDS, for_all_hosts
from chrf_jax.training.plan import Plan
from chrf_jax.utils.boxes import WHOLE

log = logging.getLogger(__name__)

AS_GOOD = 0.9  # times as many right answers, which allows for luck
EMPTY_CLASSES = *taxa.NOTHING_THERE, "background", "nothing"


def learn(
    plan: Plan, cache: CachedLooks, name_vectors: np.ndarray | None, stop: Callable[[], bool]
) -> Prototypes | None:
    """Leaves the cache showing each training photo's subject. Gives None if it is stopped.

    First prototypes come from crops that follow the attention, or from the whole photos if those
    tell the classes apart better. With them the photos get the same search as any later photo
    will, which gives the final ones.
    """
    is_empty_class = np.array(
        [path[-1].lower() in EMPTY_CLASSES for path in plan.dataset.taxonomy.paths]
    )
    photos = [*plan.dataset.splits["train"], *plan.validation]
    with_subjects = []
    for record in photos:
        if record.labels[-1] >= 0 and is_empty_class[record.labels[-1]]:
            cache.looks[record.key] = Look(record.box, record.box or WHOLE)
        else:
            with_subjects.append(record)

    of_names = of_backgrounds = np.zeros((0, 0), np.float32)
    has_photos = np.isin(np.arange(len(is_empty_class)), [record.labels[-1] for record in photos])
    if name_vectors is not None and not has_photos.all():
        of_names = name_vectors[~has_photos & ~is_empty_class]
        of_backgrounds = for_all_hosts(plan, BACKGROUNDS)

    def prototypes_from(means: ClassMeans) -> Prototypes:
        return Prototypes(means.of_photos, of_names, of_backgrounds, is_empty_class)

    of_whole_photos = _class_means(with_subjects, cache)
    if not cache.search(with_subjects, None, stop):
        return None
    of_crops = _class_means(with_subjects, cache)
    first = of_crops if of_crops.right >= AS_GOOD * of_whole_photos.right else of_whole_photos
    if not cache.search(with_subjects, prototypes_from(first), stop):
        return None
    closer = sum(cache.as_shown(record) != record for record in with_subjects)
    if closer:
        log.info("The subject is small in %d training photos, so they get a closer look.", closer)
    return prototypes_from(_class_means(with_subjects, cache))


def _class_means(records: Sequence[Record], cache: CachedLooks) -> ClassMeans:
    tokens = np.array([cache.view(record)["token"][0] for record in records])
    labels = np.array([record.labels for record in records])
    return presence.class_means(tokens, labels, list(map(groups.key, records)))
