"""A trained model as one ONNX graph, from prepared squares to calibrated probabilities."""

import json
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from PIL import Image

from chrf_jax.evaluation import novelty, selective
from chrf_jax.export.onnx import storing
from chrf_jax.export.onnx.convert import convert
from chrf_jax.export.onnx.graph import OPSET, Value
from chrf_jax.inference import onnx_backend, step
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.layers import convolution
from chrf_jax.methods.method import Variables
from chrf_jax.utils.errors import UserError

TOLERANCE = 1e-2  # no rounding moves a probability so far


class Program:
    """Joins a model's network, calibration and novelty into one function, and converts that."""

    def __init__(self, model: Model) -> None:
        backend = in_jax(model)
        self._taxonomy = model.run.taxonomy
        self._calibrator = model.calibrator
        self._preparation = backend.preparation
        self._step = backend.step
        self._method = backend.method.clone(dtype="float32")
        self._variables = jax.device_get(backend.variables)
        kind = "probabilities" if self._calibrator.calibration else "scores"
        self._levels = [f"{kind}/{level}" for level in model.levels]
        self._names = [*self._levels, "novelty"] if self._calibrator.novelty else self._levels

    def _outputs(self, variables: Variables, pixels: jax.Array) -> dict[str, Any]:
        """Gives the outputs that users read, and then the raw prediction, which `load` reads."""
        method = self._method
        prediction = step.predict(method, variables, pixels, bool(self._calibrator.prototypes))
        calibrated, shares = self._calibrator.apply(prediction)
        outputs = {}
        levels = zip(self._levels, method.ancestors, method.class_counts, strict=True)
        for name, ancestors, classes in levels:
            by_path = jnp.exp(calibrated.paths).T
            outputs[name] = jax.ops.segment_sum(by_path, np.array(ancestors), classes).T
        if shares is not None:
            outputs["novelty"] = novelty.at_finest(shares)

        # Only tracing shows which parts a method's prediction has. `described` stores their names.
        self._part_names = onnx_backend.output_names(prediction)
        part_names = jax.tree.leaves(self._part_names)
        return outputs | dict(zip(part_names, jax.tree.leaves(prediction), strict=True))

    def converted(self, scratch: pathlib.Path) -> pathlib.Path:
        """Writes the float32 model under `scratch`, checks it against JAX, and gives its file."""
        side = self._preparation.size
        pixels = Value(onnx_backend.INPUT, (side, side, 3), np.dtype(np.uint8))
        with convolution.plain(True):
            model = convert(self._outputs, self._variables, pixels)
        traced = storing.save(model, scratch / "traced")
        model = self.described(storing.simplified(traced))
        file = storing.save(model, scratch / "float32")
        self._compare(file)
        return file

    def described(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Adds the metadata that lets the file be used by itself, such as the classes' names."""
        calibrator = self._calibrator
        preparation = self._preparation
        metadata: dict[str, Any] = {
            "levels": self._taxonomy.levels,
            "names": self._taxonomy.names,
            "ancestors": self._taxonomy.ancestors,
            "outputs": self._names,
            "preparation": {
                "steps": "Upright sRGB. Resize bilinearly, with antialiasing, so that both sides "
                "are `resize`, or with `keep_aspect` the shorter. Crop `size` from the centre.",
                "resize": preparation.resize,
                "keep_aspect": preparation.keep_aspect,
                "size": preparation.size,
                "pixel_range": preparation.pixel_range,  # black and white, above 8 bits
            },
            "thresholds": {
                "unknown": novelty.UNKNOWN if calibrator.novelty else None,
                "accuracy": {
                    f"{rule.accuracy:g}": {"finest": rule.finest, "coarser": rule.coarser}
                    for rule in selective.promises(calibrator.calibration)
                },
            },
            "chrf_jax": {
                "prediction": self._part_names._asdict(),
                "method_output": calibrator.method_output,
                "step": self._step,
            },
        }
        onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in metadata.items()})
        # onnxruntime lists all the sets that it knows, which other runtimes would refuse.
        del model.opset_import[:]
        model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
        return model

    def _compare(self, file: pathlib.Path) -> None:
        """Catches a method whose photos depend on each other, or on their number."""
        side = self._preparation.size
        cells = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
        pixels = np.array([Image.fromarray(each).resize((side, side)) for each in cells])
        in_onnx = storing.session(file).run(self._levels, {onnx_backend.INPUT: pixels})
        with jax.default_matmul_precision("highest"):
            outputs = jax.jit(self._outputs)(self._variables, pixels)
        expected = [outputs[name] for name in self._levels]
        gaps = np.abs(np.hstack(in_onnx) - np.hstack(expected)).max(1)
        # Rounding can move the edge of one photo's second view by a pixel.
        if not np.median(gaps) < TOLERANCE:
            raise UserError(
                f"In ONNX this model's probabilities are off by {np.median(gaps):.2g}, so nothing "
                "is written.\nIts `predict` must treat each photo by itself."
            )
