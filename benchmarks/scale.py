"""Times the fit in closed form, or the search for near-duplicates, on many made-up photos.

python benchmarks/scale.py fit --photos 50000 --classes 1000 --config fast:best
python benchmarks/scale.py duplicates --photos 100000 --classes 1000 --config fast

The trunk's outputs are made up from its classes' means and noise, and every tenth photo nearly
repeats the one before it in its class. It needs no weights.
"""

import argparse
import json
import resource
import time

import jax
import numpy as np

from chrf_jax.backbones.trunk import Trunk
from chrf_jax.data import signatures
from chrf_jax.data.dataset import Record
from chrf_jax.inference import duplicates
from chrf_jax.methods import registry
from chrf_jax.methods.method import Method, initial
from chrf_jax.training import closed_form, recipe
from chrf_jax.training.request import Request
from chrf_jax.utils import files

NOISE_ROWS = 20_000


class Outputs:
    """Stands for the trunk's cache."""

    def __init__(self, method: Method, classes: int) -> None:
        trunk, image = Trunk(method.backbone), np.zeros((1, 224, 224, 3), np.float32)
        output, _ = jax.eval_shape(trunk.init_with_output, jax.random.key(0), image)
        _, self.rows, width = output.shape
        rng = np.random.default_rng(0)
        self.noise = rng.standard_normal((NOISE_ROWS, width), np.float32).astype(np.float16)
        self.means = rng.standard_normal((classes, width), np.float32).astype(np.float16)
        self.backbone = method.backbone

    def scene(self, record: Record) -> int:
        number = int(record.id)
        return number - len(self.means) * (number // len(self.means) % 10 == 1)

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        output = self.noise[
            np.random.default_rng(self.scene(record)).integers(NOISE_ROWS, size=self.rows)
        ]
        output[[0, 1, -1]] += self.means[record.labels[-1]]
        return output

    def grid(self, record: Record) -> np.ndarray:
        return self.backbone.features(self.load(record)[None]).grid[0]

    def thumbnail(self, record: Record) -> np.ndarray:
        shape = signatures.SIDE, signatures.SIDE
        return np.random.default_rng(self.scene(record)).integers(256, size=shape, dtype=np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fit", "duplicates"])
    parser.add_argument("--photos", type=int, default=50_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--config", default="fast")
    flags = parser.parse_args()
    ancestors = (tuple(range(flags.classes)),)
    settings = recipe.resolve(Request.of(flags.config), ancestors, flags.photos)
    method = registry.build(settings.model, ancestors)
    outputs = Outputs(method, flags.classes)
    records = [
        Record(str(n), None, (n % flags.classes,), digest=files.checksum(str(n).encode()))
        for n in range(flags.photos)
    ]

    began = time.perf_counter()
    if flags.what == "fit":
        variables = jax.device_get(initial(method, jax.random.key(0)))
        vectors = None
        if method.use_names:
            vectors = outputs.means.astype(np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        penalty = settings.train.ridge_penalty
        solved = closed_form.solve(
            method, variables, records, outputs, penalty, 0, lambda: None, vectors
        )
        best = np.concatenate([each.paths.argmax(1) for each in solved.predictions()])
        figures = {
            "width": len(solved.variables["params"]["classifier_0"]["kernel"]),
            "right_out_of_fold": float(np.mean(best == [r.labels[-1] for r in solved.records])),
        }
    else:
        pictures = list(map(outputs.thumbnail, records))
        known = signatures.of(records, pictures)
        found = signatures.matches(records, pictures, known, signatures.NEAR_DUPLICATE)
        figures = {"by_pixels": sum(len(alike) > 1 for alike in found)}
        figures["pixels_s"] = time.perf_counter() - began
        figures["by_patches"] = len(duplicates.find(records, outputs.grid))
    figures["seconds"] = time.perf_counter() - began
    figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
