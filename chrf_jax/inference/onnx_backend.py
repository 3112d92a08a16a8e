"""Runs an ONNX export, with no JAX."""

import importlib.util
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from chrf_jax.data.pipeline import preparation
from chrf_jax.inference.backend import Backend, Predictions
from chrf_jax.inference.batching import Batching
from chrf_jax.methods.prediction import Prediction
from chrf_jax.runs.layout import ONNX_FILE, ONNX_WEIGHTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.utils import threads
from chrf_jax.utils.arrays import map_arrays
from chrf_jax.utils.errors import UserError

INPUT = "pixels"
A_PHOTO_A_CORE = Batching(size=1, streams=threads.CORES)


class OnnxBackend(Backend):
    def __init__(self, run: Run, contents: Mapping[str, bytes]) -> None:
        """contents: the graph's file, and that of its weights if it has one."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # A thread that waits by spinning would keep its core from the next photo.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if ONNX_WEIGHTS_FILE in contents:
            weights = contents[ONNX_WEIGHTS_FILE]
            options.add_external_initializers_from_files_in_memory(
                [ONNX_WEIGHTS_FILE], [weights], [len(weights)]
            )
        providers = ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(contents[ONNX_FILE], options, providers)

        metadata = json.loads(self._session.get_modelmeta().custom_metadata_map["chrf_jax"])
        self._output_names = Prediction(**metadata["prediction"])
        self.preparation = preparation(run.settings.images, train=False)
        self.method_output = metadata["method_output"]
        self.step = metadata["step"]
        self.prototypes = run.prototypes

    def predict_squares(self, squares: Iterable[np.ndarray]) -> Predictions:
        return A_PHOTO_A_CORE.run(self._compute, squares)

    def _compute(self, squares: np.ndarray) -> Prediction:
        names = [output.name for output in self._session.get_outputs()]
        outputs = dict(zip(names, self._session.run(None, {INPUT: squares}), strict=True))
        return map_arrays(outputs.__getitem__, self._output_names)


def load(run: Run) -> OnnxBackend:
    require("onnxruntime")
    stored = run.checksums.keys() & {ONNX_FILE, ONNX_WEIGHTS_FILE}
    contents = {name: run.unverified(name) for name in stored}
    with ThreadPoolExecutor() as pool:  # the checksum takes as long as opening the graph
        verified = pool.map(run.verified, contents, contents.values())
        try:
            return OnnxBackend(run, contents)
        finally:
            list(verified)


def require(*packages: str) -> None:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise UserError(f'ONNX needs {package}. In the checkout, run: pip install ".[onnx]"')


def output_names(prediction: Prediction) -> Prediction:
    """What the graph calls each part of the method's own prediction."""
    log_probs = {
        name: [f"raw/{name}/{number}" for number in range(len(levels))]
        for name, levels in prediction.log_probs.items()
    }
    statistics = {name: f"statistics/{name}" for name in prediction.statistics}
    return Prediction(log_probs, "raw/paths", "embedding", statistics)
