"""Runs a trunk that never learns, and notes where it looks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from chrf_jax.backbones.pair import PARTS
from chrf_jax.backbones.transformer_layers import packed
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.layers.basic import widen
from chrf_jax.methods.method import Method, Variables


class Seen(NamedTuple):
    output: Any
    attention: Any  # [batch, heads, H, W]


def own_variables(variables: Variables) -> Variables:
    """Picks the trunk's out of a method's."""
    return {kind: parts["trunk"] for kind, parts in variables.items() if "trunk" in parts}


def at_their_fastest(method: Method, variables: Variables) -> Variables:
    is_faster_packed = method.dtype == "bfloat16" and method.backbone.gains_from_bfloat16_on_cpu
    return packed(variables) if is_faster_packed and jax.default_backend() == "cpu" else variables


def run(method: Method, variables: Variables, pixels: jax.Array) -> Seen:
    """The attention is the class token's in the last block, or else the features' energy."""
    backbone = method.backbone
    images = backbone.normalize(pixels).astype(method.dtype)
    output, state = Trunk(backbone).apply(variables, images, False, mutable="intermediates")
    grid = backbone.features(output).grid
    batch, height, width, _ = grid.shape
    sown = state.get("intermediates", {})
    found = [x for path, x in jax.tree.leaves_with_path(sown) if _is_attention(path)]
    if not found:
        return Seen(output, jnp.square(widen(grid)).mean(-1)[:, None])
    on_patches = found[0][..., -height * width :]
    return Seen(output, on_patches.reshape(batch, -1, height, width))


def _is_attention(path: tuple[Any, ...]) -> bool:
    """Of a pair, the backbone that gives the regions says where to look."""
    names = [getattr(step, "key", "") for step in path]
    return "attention" in names and PARTS[1] not in names
