"""What the cards share, to get from published tensors to ours."""

import re
from collections.abc import Callable, Mapping

import numpy as np

Tensors = Mapping[str, np.ndarray]

# transformers' names for the layers of CLIP's and SigLIP's blocks, and ours.
BLOCK_NAMES = {
    r"encoder\.layers": "encoder.layer",
    r"layer_norm(\d)": r"norm\1",
    r"(self_attn|attention)\.q_proj": "attention.attention.query",
    r"(self_attn|attention)\.k_proj": "attention.attention.key",
    r"(self_attn|attention)\.v_proj": "attention.attention.value",
    r"(self_attn|attention)\.out_proj": "attention.output.dense",
}


def renaming(
    replacements: Mapping[str, str], only: str = "", without: str = "$"
) -> Callable[[str], str | None]:
    """Makes a card's `rename`, which replaces patterns in turn.

    It keeps the names that start with `only`, unless they then start with `without`.
    """

    def rename(name: str) -> str | None:
        if not re.match(only, name):
            return None
        for theirs, ours in replacements.items():
            name = re.sub(theirs, ours, name)
        return None if re.match(without, name) else name

    return rename


def with_split_projections(published: Tensors) -> dict[str, np.ndarray]:
    """Parts the query, key and value that PyTorch's `MultiheadAttention` keeps in one tensor."""
    tensors = {}
    for name, value in published.items():
        layer, joined, kind = name.rpartition(".in_proj_")
        if not joined:
            tensors[name] = value
            continue
        for letter, part in zip("qkv", np.split(value, 3), strict=True):
            tensors[f"{layer}.{letter}_proj.{kind}"] = part
    return tensors


def changed(
    published: Tensors, changes: Mapping[str, Callable[[np.ndarray], np.ndarray]]
) -> dict[str, np.ndarray]:
    """Applies each change to the tensors whose names end in its pattern."""
    tensors = dict(published)
    for pattern, change in changes.items():
        tensors |= {
            name: change(x) for name, x in tensors.items() if re.search(f"{pattern}$", name)
        }
    return tensors
