"""Tells, from shapes alone, when a taxonomy's classifiers and banks cannot fit."""

import os

import jax
from flax import traverse_util
from ml_collections import ConfigDict

from chrf_jax.backbones import weights
from chrf_jax.base.errors import UserError, gigabytes
from chrf_jax.methods.method import Method

COPIES = 3  # of a parameter that learns: itself, its gradient and its momentum
ADVISED_SHARE = 0.5  # of the memory, which leaves the rest for activations


def device_memory() -> int:
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["bytes_limit"]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check(config: ConfigDict, method: Method) -> None:
    classifiers = banks = 0
    for path, array in traverse_util.flatten_dict(weights.shapes(method)).items():
        size = array.size * array.dtype.itemsize
        banks += size * (path[0] == "center_bank")
        classifiers += size * COPIES * any(name.startswith("classifier") for name in path)
    needed, memory = classifiers + banks, device_memory()
    if needed > memory:
        parts = "classifiers and banks" if banks else "classifiers"
        raise UserError(
            f"The {parts} for {method.class_counts[-1]:,} classes need {gigabytes(needed)} to "
            f"train, but a device has {gigabytes(memory)}.\n"
            + _cure(config.model, ADVISED_SHARE * memory / needed)
        )


def _cure(model: ConfigDict, share: float) -> str:
    """Both grow in step with the regions, or with the width of a leaf."""
    if model.method == "acnet" and (expansion := int(share * model.leaf_expansion)):
        return f"They fit with --config.model.leaf_expansion={expansion}."
    if model.get("rfm") and share * model.regions[-1] >= 1:
        regions = ",".join(str(max(int(share * count), 1)) for count in model.regions)
        return f"They fit with --config.model.regions={regions}."
    return "Leave out the finest level or some classes, or use --config=fast:probe."
