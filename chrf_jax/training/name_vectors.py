"""Turns the classes' prompts into vectors, by the backbone's text tower."""

from collections.abc import Sequence

import numpy as np

from chrf_jax import backbones
from chrf_jax.backbones import texts as text_towers
from chrf_jax.data import checklists, prompts, sources
from chrf_jax.inference import hosts
from chrf_jax.methods.method import Method
from chrf_jax.settings.data import DataSettings
from chrf_jax.settings.run import Settings
from chrf_jax.training.plan import Plan
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.taxonomy import Taxonomy, table_of

# What a photo without a subject may show.
BACKGROUNDS = (
    "a photo of nothing.",
    "a blurry background.",
    "a photo of the ground.",
    "a photo of grass and leaves.",
    "a photo of branches.",
    "a photo of the sky.",
    "a photo of water.",
    "a photo of a wall.",
)


def for_all_hosts(plan: Plan, texts: Sequence[str] = ()) -> np.ndarray:
    """The first host embeds those texts or else the classes' names, and all get its vectors."""

    def compute() -> np.ndarray:
        if texts:
            return _embedded(texts, plan.settings, plan.method)
        return of_classes(plan.settings, plan.dataset.taxonomy, plan.method)

    return np.array(hosts.from_first(lambda: compute().tolist()), np.float32)


def of_classes(settings: Settings, tree: Taxonomy, method: Method) -> np.ndarray:
    """Gives [finest classes, D], each the mean of its wordings, with unit length."""
    common = _common_names(settings.data, tree)
    worded = [
        prompts.worded(settings.data.prompt, tree.levels, path, common.get(path[-1], ""))
        for path in tree.paths
    ]
    vectors = _embedded([text for each in worded for text in each], settings, method)
    means = vectors.reshape(len(worded), -1, vectors.shape[1]).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def _embedded(texts: Sequence[str], settings: Settings, method: Method) -> np.ndarray:
    assert method.backbone.text
    source = backbones.parts(settings.model.pretrained)[-1]
    return text_towers.embedded(texts, method.backbone.text, source, method.dtype)


def _common_names(data: DataSettings, tree: Taxonomy) -> dict[str, str]:
    """Takes them from the checklist or, failing that, from a table of the photos."""
    roots = map(files.absolute, sources.roots(data.root))
    tables = [
        table
        for root in roots
        if root.suffix.lower() in user_tables.SUFFIXES
        for table in user_tables.Table.all_in(root)
    ]
    if data.taxonomy:
        tables.append(table_of(data.taxonomy))
    found: dict[str, str] = {}
    for table in tables:
        found |= checklists.common_names(table, tree)
    return found
