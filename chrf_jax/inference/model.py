"""A trained model.

A photo's way through `predict`: data/given.py decodes it to a square, a backend runs the network,
closer_look.py has it look again at a small subject, the calibrator turns the scores into
probabilities and a novelty, and entries.py chooses the answer.
"""

import functools
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from PIL import Image

from chrf_jax.data import given, sightings
from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import selective
from chrf_jax.evaluation.calibrator import Calibrator
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.inference import entries, onnx_backend
from chrf_jax.inference.backend import Backend
from chrf_jax.inference.entries import EntryMaker, Scores
from chrf_jax.runs.layout import RESULTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.utils import files
from chrf_jax.utils.boxes import each_checked
from chrf_jax.utils.calls import public_call
from chrf_jax.utils.errors import UserError

if TYPE_CHECKING:  # JAX and the data readers are imported only by what needs them
    from chrf_jax.inference.jax_backend import JaxBackend

Path = str | os.PathLike[str]
PhotoLike = Path | Image.Image | np.typing.ArrayLike


class Model:
    """What `chrf_jax.train` and `chrf_jax.load` give.

    Its `run`, `backend` and `calibrator` are for the rest of this package, and may change.
    """

    def __init__(self, run: Path | Run, backend: Backend | None = None) -> None:
        self.run = run if isinstance(run, Run) else Run.open(run)
        self.backend = backend or _backend_of(self.run)
        calibration = self.run.calibration
        self.calibrator = Calibrator(
            self.run.taxonomy.ancestors,
            self.backend.method_output,
            self.run.settings.model.decode,
            calibration,
            self.run.novelty,
            self.backend.prototypes,
        )
        # Cached, so that a loop of calls gets each remark once.
        self._rule = functools.cache(functools.partial(selective.rule_for, calibration))
        self._allowed = functools.lru_cache(
            functools.partial(entries.allowed_by, taxonomy=self.run.taxonomy)
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels' names, coarse to fine."""
        return self.run.taxonomy.levels

    @property
    def results(self) -> dict[str, Any]:
        """What the run's results.json holds."""
        if not self.run.has(RESULTS_FILE):
            raise UserError(f"{self.run.folder} is not finished. Resume it, or call evaluate().")
        return Run(self.run.folder).read_json(RESULTS_FILE)

    def predict(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        *,
        top_k: int = 1,
        decode: str = "tree",
        min_confidence: float | None = None,
        accuracy: float | None = None,
        only: str | Iterable[str] | None = None,
        groups: Iterable[Hashable] | None = None,
        group_gap: float | None = None,
        boxes: Iterable[Sequence[float] | None] | None = None,
        subjects: int = 1,
        embeddings: bool = False,
        skip_unreadable: bool = False,
    ) -> list[dict[str, Any]]:
        """Names each photo: a path, a folder, a Pillow image, or a uint8 array [height, width, 3].

        An entry has the `path`; `levels`, each a list of `name`, `probability` and `lineage`, the
        best first; the `answer`, which is the deepest of those that can be trusted, or None;
        `novelty`, the share of known photos that look more familiar; `unknown`; and the subject's
        `box`. If no held-out photos calibrated the model, `probability` is None and there is a
        `score`.

        decode: `"tree"` gives one path through the taxonomy, `"independent"` each level by itself.
        accuracy: answers go only as deep as makes this share of them right. By default it is 0.9.
        min_confidence: in place of that, an answer must be this probable.
        only: names at any level, to which answers keep. Probabilities are conditional on them.
        groups: a sighting for each photo. Gives an entry a sighting, with its `group` and `paths`.
        group_gap: in its place, the most seconds between the EXIF times of one sighting's files.
        boxes: for each photo its subject's left, top, width and height, as shares, or None.
        subjects: gives an entry for each of up to so many separate subjects in a photo.
        embeddings: adds `embedding`, a float32 vector with unit norm.
        skip_unreadable: logs a file that cannot be read and leaves it out, in place of an error.
        """
        if accuracy is not None and decode == "independent":
            raise UserError("accuracy holds for answers along the tree. Leave decode at tree.")
        if subjects > 1 and not self.backend.prototypes:
            raise UserError(
                "This model takes no closer look, so it cannot find several subjects.\n"
                "Give their boxes, or train anew with --config=fast."
            )
        names = [only] if isinstance(only, str) else only
        maker = EntryMaker(
            self.run.taxonomy,
            self._rule(min_confidence, accuracy),
            calibrated=self.calibrator.calibration is not None,
            top_k=top_k,
            decode=decode,
            allowed=None if names is None else self._allowed(tuple(map(str, names))),
            subjects=subjects,
        )
        given_boxes = None if boxes is None else each_checked(boxes)
        each = given.photos(photos, given_boxes, self.backend.preparation)
        scored = (
            (photo.path, [Scores.of(look, self.calibrator, embeddings) for look in looks])
            for photo, looks in self.backend.look_at(each, subjects, skip_unreadable)
        )
        if group_gap is not None:
            answered = list(scored)
            paths = [path for path, _ in answered]
            return maker.by_group(answered, sightings.of_paths(paths, [""] * len(paths), group_gap))
        if groups is not None:
            return maker.by_group(list(scored), list(groups))
        return [{"path": path, **maker.entry([one])} for path, found in scored for one in found]

    def evaluate(
        self,
        data: Path | None = None,
        split: str = "test",
        *,
        min_confidence: float | None = None,
        accuracy: float | None = None,
        output: Path | None = None,
    ) -> dict[str, Any]:
        """Gives results for a split of the run's data, or of other data, matched by name.

        `output` names a folder for results.json, predictions.csv and classes.csv.
        """
        with public_call():
            from chrf_jax.inference.evaluate import evaluate

            rule = self._rule(min_confidence, accuracy)
            return evaluate(self, _as_text(data), split, rule, _as_text(output))

    def export(
        self,
        output: Path,
        format: str = "safetensors",
        *,
        int8: bool = False,
        data: Path | None = None,
    ) -> None:
        """Writes a small, new folder that `chrf_jax.load` and the commands take for the run.

        format: `"onnx"` writes model.onnx, which runs without JAX.
        int8: makes that smaller and faster, and measures it, in the export's `results["int8"]`.
        data: where the run's photos are, for `int8`, if they have moved.
        """
        with public_call():
            from chrf_jax.export.writing import export

            export(self, files.empty_output(output), format, int8, _as_text(data))


def score(model: Model, records: Sequence[Record]) -> ScoredPhotos:
    """The model's best few classes for labelled photos, from which every measure is taken."""
    return model.calibrator.score(model.backend.predict_records(records), records)


def in_jax(model: Model) -> "JaxBackend":
    """For whatever looks inside the network."""
    if isinstance(model.backend, onnx_backend.OnnxBackend):
        raise UserError(
            f"{model.run.folder} is an ONNX export, which can only predict and be evaluated. "
            "Give the run that it came from."
        )
    return cast("JaxBackend", model.backend)


def fingerprint(model: Model) -> str:
    """Of all that decides its predictions."""
    run = model.run
    weights = []
    if not run.exported_step:  # a checkpoint is not among the files that have checksums
        import jax  # which an ONNX export does without

        arrays = jax.tree.leaves(in_jax(model).variables)
        weights = [files.checksum(np.asarray(array).tobytes()) for array in arrays]
    everything = run.settings.essentials(), run.provenance, run.checksums, weights
    return files.checksum(repr(everything).encode(errors="backslashreplace"))


def _backend_of(run: Run) -> Backend:
    if run.is_onnx:
        return onnx_backend.load(run)
    from chrf_jax.inference.restoring import restore

    return restore(run)


def _as_text(path: Path | None) -> str | None:
    return os.fspath(path) if path else None
