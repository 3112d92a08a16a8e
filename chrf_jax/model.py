"""A trained model."""

import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from chrf_jax.base import files
from chrf_jax.base.calls import public_call
from chrf_jax.base.errors import UserError
from chrf_jax.data import given
from chrf_jax.evaluation import calibration, decoding
from chrf_jax.inference import devices, trained
from chrf_jax.methods.method import Prediction
from chrf_jax.runs.folder import RESULTS_FILE, Run

Photo = str | os.PathLike[str] | Image.Image | np.typing.ArrayLike

BATCH_SIZE = 8


class Model:
    """What `chrf_jax.train` and `chrf_jax.load` give."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._run = Run.open(run)
        self._taxonomy = self._run.taxonomy
        self._trained = trained.restore(self._run)
        self._predictor, self._variables, _ = self._trained
        self._decoding = self._predictor.preparation.decoding
        photos = self._predictor.calibration.photos if self._predictor.calibration else 0
        self._warn_once = functools.cache(lambda: calibration.warn_if_unfounded(photos))

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels' names, coarse to fine."""
        return self._taxonomy.levels

    @property
    def results(self) -> dict[str, Any]:
        """What the run's results.json holds."""
        if not self._run.has(RESULTS_FILE):
            raise UserError(f"{self._run.folder} is not finished. Resume it, or call evaluate().")
        return Run(self._run.folder).read_json(RESULTS_FILE)

    def evaluate(
        self,
        data: str | os.PathLike[str] | None = None,
        split: str = "test",
        *,
        min_confidence: float | None = None,
        output: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Gives results for a split of the run's data, or of other data, matched by name.

        `output` names a folder for results.json and predictions.csv.
        """
        with public_call():
            from chrf_jax.inference.evaluate import evaluate  # predicting needs no data readers

            root, folder = (os.fspath(path) if path else None for path in (data, output))
            return evaluate(self._run, self._trained, root, split, min_confidence, folder)

    def export(self, output: str | os.PathLike[str]) -> None:
        """Writes a small, new folder that `chrf_jax.load` and the commands take for the run."""
        with public_call():
            trained.export(self._run, self._trained, files.empty_output(output))

    def predict(
        self,
        photos: Photo | Iterable[Photo],
        *,
        top_k: int = 1,
        decode: str = "tree",
        min_confidence: float | None = None,
        embeddings: bool = False,
    ) -> list[dict[str, Any]]:
        """Names each photo: a path, a folder, a Pillow image, or a uint8 array [height, width, 3].

        Gives `{"path": …, "levels": {LEVEL: [{"name": …, "probability": …}, …]}}` for each, the
        answer first. With `decode="tree"` the answers form one path through the taxonomy; with
        `"independent"` each level answers for itself.

        `min_confidence` empties the first level whose answer is less probable, and all below it.
        It adds `"answer"`: the `level`, `name` and `probability` of the deepest one left, or None.
        `embeddings` adds `"embedding"`, a float32 vector with unit norm.
        """
        if decode not in ("tree", "independent"):
            raise UserError(f"decode is '{decode}', but must be tree or independent.")
        if top_k < 1:
            raise UserError(f"top_k is {top_k}, but must be 1 or more.")
        decoding.check_confidence(min_confidence)
        if min_confidence is not None:
            self._warn_once()
        # Only the small prepared squares are kept, however large the photos are.
        prepare = self._predictor.preparation
        remaining = ((path, prepare(image)) for path, image in given.photos(photos, self._decoding))
        results: list[dict[str, Any]] = []
        while batch := list(itertools.islice(remaining, devices.round_up(BATCH_SIZE))):
            paths, pixels = zip(*batch, strict=True)
            prediction = self._compute(pixels)
            rankings = self._rank(prediction, top_k, decode)
            depths = decoding.sure_depths(rankings, min_confidence or 0)
            for index, path in enumerate(paths):
                result = {"path": path, "levels": self._named(rankings, index)}
                if min_confidence is not None:
                    result |= _down_to(depths[index], result["levels"])
                if embeddings:
                    result["embedding"] = np.array(prediction.embedding[index])
                results.append(result)
        return results

    def _compute(self, pixels: Sequence[np.ndarray]) -> Prediction:
        # Padding keeps to two shapes, a single photo and a full batch, and so to two compilations.
        size = devices.round_up(1 if len(pixels) == 1 else BATCH_SIZE)
        batch = np.stack([*pixels, *[pixels[-1]] * (size - len(pixels))])
        return self._predictor.predict(self._variables, batch)

    def _rank(self, prediction: Prediction, top_k: int, decode: str) -> list[decoding.Ranking]:
        method = self._predictor.method
        if decode == "tree":
            return decoding.along_tree(prediction.paths, method.ancestors, top_k)
        return decoding.independent(prediction.log_probs[method.main_output], top_k)

    def _named(self, rankings: list[decoding.Ranking], image: int) -> dict[str, Any]:
        return {
            level: [
                {"name": names[label], "probability": float(probability)}
                for label, probability in zip(classes[image], probabilities[image], strict=True)
            ]
            for level, names, (classes, probabilities) in zip(
                self.levels, self._taxonomy.names, rankings, strict=True
            )
        }


def _down_to(depth: int, levels: dict[str, Any]) -> dict[str, Any]:
    sure, unsure = list(levels)[:depth], list(levels)[depth:]
    answer = {"level": sure[-1], **levels[sure[-1]][0]} if sure else None
    return {"levels": levels | {level: [] for level in unsure}, "answer": answer}
