"""Tells, from shapes alone, when a taxonomy's classifiers and banks cannot fit."""

import jax
import psutil
from flax import traverse_util

from chrf_jax.base.errors import UserError, gigabytes
from chrf_jax.methods.method import Method, shapes

COPIES = 3  # of a parameter that learns: itself, its gradient and its momentum
ADVISED_SHARE = 0.5  # of the memory, which leaves the rest for activations


def device_memory() -> int:
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().total


def check(method: Method) -> None:
    classifiers = banks = 0
    for path, array in traverse_util.flatten_dict(shapes(method)).items():
        size = array.size * array.dtype.itemsize
        banks += size * (path[0] in method.training_state)
        classifiers += size * COPIES * any(name.startswith("classifier") for name in path)
    needed, memory = classifiers + banks, device_memory()
    if needed > memory:
        cure = "Leave out the finest level or some classes, or use --config=fast:probe."
        if smaller := method.smaller(ADVISED_SHARE * memory / needed):
            flags = (f"--config.model.{key}={value}" for key, value in smaller.items())
            cure = f"They fit with {' '.join(flags)}."
        parts = "classifiers and banks" if banks else "classifiers"
        raise UserError(
            f"The {parts} for {method.class_counts[-1]:,} classes need {gigabytes(needed)} to "
            f"train, but a device has {gigabytes(memory)}.\n{cure}"
        )
