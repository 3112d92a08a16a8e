"""What runs a model's network: JAX, or onnxruntime for an ONNX export."""

import abc
import functools
import itertools
import logging
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.data.given import Photo
from chrf_jax.data.images import Preparation
from chrf_jax.evaluation.presence import Prototypes
from chrf_jax.inference import closer_look
from chrf_jax.inference.batching import in_lists_of
from chrf_jax.inference.closer_look import Look, Search, Seen
from chrf_jax.methods.prediction import Prediction
from chrf_jax.utils import threads
from chrf_jax.utils.arrays import map_arrays
from chrf_jax.utils.boxes import Box
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.progress import with_image_bar

log = logging.getLogger(__name__)

Predictions = Generator[Prediction, None, None]  # one for each batch, not yet calibrated

SEARCHED_TOGETHER = max(64, 8 * threads.CORES)  # photos


class Backend(abc.ABC):
    preparation: Preparation  # from a photo to the square that the network takes
    method_output: str  # which of a prediction's `log_probs` is the method's answer
    step: int  # of training, at which its weights were saved
    prototypes: Prototypes | None = None  # if it takes a closer look

    @abc.abstractmethod
    def predict_squares(self, squares: Iterable[np.ndarray]) -> Predictions:
        """For photos that come one by one, and whose first answer should not wait."""

    def predict_records(self, records: Sequence[Record]) -> Predictions:
        """For a split of a data set, with a progress bar."""
        predictions = (look.prediction for look in self.looks(records))
        return with_image_bar("Evaluating", len(records), predictions, lambda _: 1)

    def looks(self, records: Sequence[Record]) -> Iterator[Look]:
        """Gives the look that answers for each record."""
        photos = (Photo(record.image, record.box) for record in records)
        return (looks[0] for _, looks in self.look_at(photos))

    def look_at(
        self, photos: Iterable[Photo], most: int = 1, skip_unreadable: bool = False
    ) -> Iterator[tuple[Photo, list[Look]]]:
        """Gives each photo with a look at up to `most` subjects. An unreadable one has none."""
        for part in in_lists_of(SEARCHED_TOGETHER, photos):
            searches = [self._steps(photo, most) for photo in part]
            see = functools.partial(self._see, part, skip_unreadable)
            yield from zip(part, closer_look.run_together(searches, see), strict=True)

    def _steps(self, photo: Photo, most: int) -> closer_look.Steps:
        if photo.box or not self.prototypes:
            return closer_look.one_look(photo.box)
        return Search(
            functools.partial(photo.size, self.preparation), self.prototypes, most
        ).steps()

    def _see(
        self, photos: list[Photo], skip_unreadable: bool, asked: list[tuple[int, Box | None]]
    ) -> Iterator[Seen | None]:
        def decode(request: tuple[int, Box | None]) -> np.ndarray | None:
            number, box = request
            try:
                return photos[number].square(self.preparation, box)
            except UserError as error:
                if not skip_unreadable:
                    raise
                log.error("chrf: %s", error)
                return None

        for_network, for_caller = itertools.tee(threads.ahead(decode, asked, threads.CORES))
        batches = self.predict_squares(square for square in for_network if square is not None)
        one_by_one = (
            map_arrays(operator.itemgetter([row]), batch)
            for batch in batches
            for row in range(len(batch.paths))
        )
        for square in for_caller:
            prediction = None if square is None else next(one_by_one)
            yield prediction and Seen(prediction.trunk, prediction)
