"""What a run records of its origin."""

import importlib.metadata
import platform
from typing import Any

import numpy as np

from chrf_jax import __version__
from chrf_jax.data import sources
from chrf_jax.data.dataset import Dataset
from chrf_jax.evaluation import classes, published
from chrf_jax.settings.run import Settings, differences
from chrf_jax.training import fingerprints, recipe
from chrf_jax.training.request import Request

PACKAGES = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "pillow"


def of_run(asked: Request, settings: Settings, dataset: Dataset) -> dict[str, Any]:
    changes = {}
    row = published.row_for(settings.preset)
    if row:
        paper = recipe.for_dataset(Request.of(row, {"seed": settings.seed}), dataset)
        changes = differences(paper.essentials(), settings.essentials())
        if row.endswith(":hse"):
            changes["recipe"] = published.HSE_RECIPE
    return {
        "command": list(asked.command),
        "versions": {"python": platform.python_version(), "chrf-jax": __version__}
        | {name: importlib.metadata.version(name) for name in PACKAGES},
        "source_fingerprint": fingerprints.of_source(settings),
        "weights_fingerprint": fingerprints.of_weights(settings),
        "recipe_changes": list(changes.values()),
    } | of_data(settings, dataset)


def of_data(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    taught = dataset.splits["train"]
    if any(phase.with_validation for phase in settings.phases):
        taught = taught + dataset.splits["val"]
    labels = np.array([record.labels for record in taught], int).reshape(
        -1, len(dataset.taxonomy.levels)
    )
    return {
        "data_fingerprint": dataset.fingerprint(),
        "data_note": sources.shortfall(settings.data.name, dataset),
        "training_photos": classes.training_counts(labels, dataset.taxonomy),
    }
