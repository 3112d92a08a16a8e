"""The closer look at the photos of a data set, through the trunk's cache."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.data.given import Photo
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.inference import closer_look
from chrf_jax.inference.closer_look import Look, Search, Seen
from chrf_jax.inference.trunk_cache import TrunkCache
from chrf_jax.utils.boxes import Box


class CachedLooks:
    """Loads a record as the trunk saw its subject. A record that was not searched stays whole."""

    def __init__(self, cache: TrunkCache, threads: int) -> None:
        self._cache = cache
        self._threads = threads
        self.looks: dict[str, Look] = {}  # by a record's key

    def search(
        self, records: Sequence[Record], prototypes: Prototypes | None, stop: Callable[[], bool]
    ) -> bool:
        """All hosts call it together. It gives False if it was stopped."""

        def steps(record: Record) -> closer_look.Steps:
            if record.box:
                return closer_look.one_look(record.box)
            size = functools.partial(Photo(record.image).size, self._cache.preparation)
            return Search(size, prototypes).steps()

        def see(asked: list[tuple[int, Box | None]]) -> Iterator[Seen | None]:
            shown = [records[number]._replace(box=box) for number, box in asked]
            is_filled = self._cache.fill(shown, self._threads, stop)
            return (Seen(self._cache.view(record)) if is_filled else None for record in shown)

        found = closer_look.run_together(list(map(steps, records)), see)
        for record, looks in zip(records, found, strict=True):
            if looks:
                self.looks[record.key] = looks[0]._replace(blobs=())
        return all(found)

    def as_shown(self, record: Record) -> Record:
        look = self.looks.get(record.key)
        return record._replace(box=look.shown) if look else record

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        return self._cache.load(self.as_shown(record))

    def view(self, record: Record) -> dict[str, np.ndarray]:
        return self._cache.view(self.as_shown(record))
