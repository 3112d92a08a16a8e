"""Words that people write where they do not know the name."""

import logging
import re

from chrf_jax.base.errors import some
from chrf_jax.base.taxonomy import Names, Taxonomy, bridged, completed, trimmed
from chrf_jax.data.dataset import Dataset

log = logging.getLogger(__name__)

PLACEHOLDER = re.compile(
    r"#?n[/.]?a\.?|<na>|nan|null|none|\\n|[-–—?]+|#(ref|value|name)[!?]|tbd|incertae[ _]sedis"
    r"|un(known|identified|identifiable|determined|labell?ed|classified|assigned)"
    r"|not[ _](assigned|available|identified)|(.+[ _])?(spp?|indet)\.?|.+[ _]spec\.",
    re.IGNORECASE,
)
# A model may well be called SP, so only these spellings stand for "species".
CAPITALS = re.compile(r"(.+[ _])?SPP?")


def is_one(name: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(name)) and not CAPITALS.fullmatch(name)


def _among(taxonomy: Taxonomy) -> list[str]:
    return sorted(filter(is_one, {name for level in taxonomy.names for name in level}))


def warned_of(dataset: Dataset) -> Dataset:
    if found := _among(dataset.taxonomy):
        log.warning(
            "These look like placeholders, but are taken as names: %s. To read them as unknown, "
            "set --config.data.placeholders_as_unknown=true.",
            some(found, 20),
        )
    return dataset


def left_out(dataset: Dataset) -> Dataset:
    """As if their cells were empty."""
    if not (found := _among(dataset.taxonomy)):
        return dataset
    log.info("Reading these placeholders as unknown: %s.", some(found, 20))
    tree, moves = tree_without(dataset.taxonomy, in_order=False)
    moves = {path: moves[path] for path in dataset.paths() if path in moves}
    nameless = {dataset.taxonomy.labels(path) for path in dataset.paths() - moves.keys()}
    if lost := [record.id for record in dataset.records() if record.labels in nameless]:
        log.warning("Leaving out photos without a class (%d): %s.", len(lost), some(lost, 3))
    return dataset.relabelled(tree, moves)


def tree_without(tree: Taxonomy, in_order: bool = True) -> tuple[Taxonomy, dict[Names, Names]]:
    """The tree without them, in its own order or sorted, and where each of its classes goes."""
    classes = [path for level in reversed(tree.lineages) for path in level]
    known = {path: trimmed("" if is_one(name) else name for name in path) for path in classes}
    filled = bridged(filter(None, known.values()))
    whole = completed(filled.values() if in_order else sorted(filled.values()), len(tree.levels))
    moves = {path: whole[filled[names]] for path, names in known.items() if names}
    return Taxonomy.of(tree.levels, whole), moves
