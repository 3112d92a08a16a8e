"""Runs a method over records, on all devices and hosts."""

import contextlib
import operator
from collections.abc import Callable, Generator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from chrf_jax.base.progress import image_bar
from chrf_jax.data.dataset import Record
from chrf_jax.data.pipeline import Pipeline, preparation
from chrf_jax.evaluation.answers import Answers, Judge
from chrf_jax.inference import devices
from chrf_jax.inference.step import make_predict_step
from chrf_jax.inference.trunk_cache import TrunkCache
from chrf_jax.methods.method import Method, Prediction, Variables
from chrf_jax.settings.run import Settings

Callback = Callable[[], None]


class Predictor:
    def __init__(self, settings: Settings, method: Method, mesh: Mesh) -> None:
        self.method, self.mesh, self.threads = method, mesh, settings.images.threads
        self.preparation = preparation(settings.images, train=False)
        self.batch_size = devices.round_up(settings.phases[-1].batch_size)
        main_output = "tree" if settings.model.decode == "tree" else method.main_output
        self.judge = Judge(method.ancestors, method.main_output, main_output)
        self._caches_trunk = settings.train.caches_trunk
        self._cache: TrunkCache | None = None
        self._from_images = make_predict_step(method, mesh)
        self._from_cache = make_predict_step(method.clone(after_trunk=True), mesh)

    def trunk_cache(
        self,
        variables: Variables,
        records: Sequence[Record],
        stop: Callable[[], bool] = lambda: False,
    ) -> TrunkCache | None:
        """The cache, filled for these records, if the recipe has one."""
        if not self._caches_trunk or not all(record.digest for record in records):
            return None
        self._cache = self._cache or TrunkCache(self.method, self.preparation, variables)
        self._cache.fill(records, self.threads, stop)
        return self._cache

    def predict(self, variables: Variables, images: np.ndarray) -> Prediction:
        """images: this host's share of a batch. The result is in NumPy arrays, and not judged."""
        return jax.device_get(self._from_images(variables, devices.shard(images, self.mesh)))

    def answer(
        self, variables: Variables, records: Sequence[Record], after_batch: Callback = lambda: None
    ) -> Answers:
        with contextlib.closing(self.predictions(variables, records, after_batch)) as predictions:
            return self.judge.answers(predictions, records)

    def predictions(
        self, variables: Variables, records: Sequence[Record], after_batch: Callback = lambda: None
    ) -> Generator[Prediction, None, None]:
        """Every record exactly once. Each host reads its share, and learns all the answers."""
        cache = self.trunk_cache(variables, records)
        step = self._from_cache if cache else self._from_images
        batches = Pipeline(
            records,
            cache or self.preparation,
            self.batch_size,
            self.threads,
            jax.process_index(),
            jax.process_count(),
        ).evaluation()
        with contextlib.closing(batches), image_bar("Evaluating", len(records)) as bar:
            for index, (inputs, _) in enumerate(batches):
                real = min(self.batch_size, len(records) - index * self.batch_size)
                padded = jax.device_get(step(variables, devices.shard(inputs, self.mesh)))
                yield jax.tree.map(operator.itemgetter(slice(real)), padded)
                bar.update(real)
                after_batch()
