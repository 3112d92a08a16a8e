"""Runs a method in JAX, on all devices and hosts."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.data.pipeline import preparation
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.inference import devices, frozen_trunk
from chrf_jax.inference.backend import Backend, Predictions
from chrf_jax.inference.batching import Batching
from chrf_jax.inference.cached_looks import CachedLooks
from chrf_jax.inference.closer_look import Look
from chrf_jax.inference.step import make_predict_step
from chrf_jax.inference.trunk_cache import TrunkCache
from chrf_jax.methods.method import Method, Prediction, Variables
from chrf_jax.settings.run import Settings
from chrf_jax.utils import threads
from chrf_jax.utils.boxes import WHOLE
from chrf_jax.utils.progress import with_image_bar

SMALL_BATCH = 8  # for photos that come one by one
ACCELERATOR_BATCHES = 4  # training batches that fit at once, as nothing is kept for gradients


class JaxBackend(Backend):
    """Training replaces `variables` each time that it evaluates."""

    def __init__(
        self,
        settings: Settings,
        method: Method,
        variables: Variables,
        step: int = 0,
        cache: TrunkCache | None = None,
        prototypes: Prototypes | None = None,
    ) -> None:
        self.settings = settings
        self.method = method
        self.variables = variables
        self.step = step
        self.mesh = devices.make_mesh()
        self.preparation = preparation(settings.images, train=False)
        self.method_output = method.main_output
        self.prototypes = prototypes
        self._cache = cache
        self._looks: CachedLooks | None = None
        self._predict_step = functools.cache(self._make_predict_step)

    def predict_squares(self, squares: Iterable[np.ndarray]) -> Predictions:
        predict = self._predict_step(False, True)
        compute = functools.partial(self._compute, predict, self._fastest_variables)
        if [device.platform for device in jax.devices()] == ["cpu"]:
            return Batching(size=1, streams=threads.CORES).run(compute, squares)
        return self.batching(SMALL_BATCH).run(compute, squares)

    def predict_records(self, records: Sequence[Record], embeddings: bool = False) -> Predictions:
        """Each host reads its share of the photos, and gets the predictions for all of them."""
        cache = self.cached_looks(records)
        if self.prototypes and not cache:
            yield from super().predict_records(records)
            return
        predict = self._predict_step(bool(cache), embeddings)
        compute = functools.partial(self._compute, predict, self.variables)
        loader = cache or self.preparation
        batches = self.batching(evaluation_batch_size(self.settings)).run(
            compute, records, loader.load
        )
        with contextlib.closing(batches):
            yield from with_image_bar("Evaluating", len(records), batches, lambda p: len(p.paths))

    def looks(self, records: Sequence[Record]) -> Iterator[Look]:
        """It spares the network where it can, so a look may lack its prediction."""
        cache = self.cached_looks(records) if self.prototypes else None
        if self.prototypes and not cache:
            return super().looks(records)
        found = cache.looks if cache else {}
        return (found.get(each.key) or Look(each.box, each.box or WHOLE) for each in records)

    def batching(self, size: int) -> Batching:
        """For batches of about that size, shared out among all devices."""
        return Batching(
            size=devices.round_up(size),
            loading_threads=self.settings.images.decoding_threads,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )

    def trunk_cache(
        self, records: Sequence[Record], stop: Callable[[], bool] = lambda: False
    ) -> TrunkCache | None:
        """The cache, filled for these records, if the recipe has one."""
        if not self.settings.train.caches_trunk or not all(record.digest for record in records):
            return None
        if self._cache is None:
            self._cache = TrunkCache(self.method, self.preparation, self.variables)
        self._cache.fill(records, self.settings.images.decoding_threads, stop)
        return self._cache

    def cached_looks(
        self, records: Sequence[Record], stop: Callable[[], bool] = lambda: False
    ) -> CachedLooks | None:
        """The same, and with the subjects found, if there are prototypes to tell them by."""
        cache = self.trunk_cache(records, stop)
        if not cache:
            return None
        self._looks = self._looks or CachedLooks(cache, self.settings.images.decoding_threads)
        new = [record for record in records if record.key not in self._looks.looks]
        if self.prototypes and new:
            self._looks.search(new, self.prototypes, stop)
        return self._looks

    @functools.cached_property
    def _fastest_variables(self) -> Variables:
        """Only a finished model predicts squares, so its variables no longer change."""
        return frozen_trunk.at_their_fastest(self.method, self.variables)

    def _compute(self, predict: Callable, variables: Variables, inputs: np.ndarray) -> Prediction:
        return predict(variables, devices.shard(inputs, self.mesh))

    def _make_predict_step(self, after_trunk: bool, embeddings: bool) -> jax.stages.Wrapped:
        return make_predict_step(
            self.method.clone(after_trunk=after_trunk),
            self.mesh,
            embeddings,
            self.settings.train.deterministic,
            self.settings.images.closer_look,
        )


def evaluation_batch_size(settings: Settings) -> int:
    growth = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCHES
    usual = growth * settings.phases[-1].batch_size
    return devices.round_up(settings.train.eval_batch_size or usual)
