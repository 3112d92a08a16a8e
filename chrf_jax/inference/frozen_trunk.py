"""Runs a trunk that never learns, and notes where it looks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from chrf_jax.backbones.backbone import Backbone
from chrf_jax.backbones.pair import PARTS
from chrf_jax.backbones.transformer_layers import packed
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.layers.basic import widen
from chrf_jax.methods.method import Method, Variables
from chrf_jax.methods.prediction import TRUNK, Prediction


class Pass(NamedTuple):
    output: Any
    attention: Any  # [batch, heads, H, W]


def own_variables(variables: Variables) -> Variables:
    """Picks the trunk's out of a method's."""
    return {kind: parts["trunk"] for kind, parts in variables.items() if "trunk" in parts}


def at_their_fastest(method: Method, variables: Variables) -> Variables:
    """Gives the variables of a trunk, or of a whole method, for a pass without gradients."""
    gains = method.dtype == "bfloat16" and method.backbone.gains_from_bfloat16_on_cpu
    is_one_cpu = [device.platform for device in jax.devices()] == ["cpu"]
    return jax.device_put(packed(variables)) if gains and is_one_cpu else variables


def run(method: Method, variables: Variables, pixels: jax.Array) -> Pass:
    """The attention is the class token's in the last block, or else the features' energy."""
    backbone = method.backbone
    images = backbone.normalize(pixels).astype(method.dtype)
    output, state = Trunk(backbone).apply(variables, images, False, mutable="intermediates")
    grid = backbone.features(output).grid
    batch, height, width, _ = grid.shape
    sown = state.get("intermediates", {})
    found = [x for path, x in jax.tree.leaves_with_path(sown) if _is_attention(path)]
    if not found:
        return Pass(output, jnp.square(widen(grid)).mean(-1)[:, None])
    on_patches = found[0][..., -height * width :]
    return Pass(output, on_patches.reshape(batch, -1, height, width))


def view(backbone: Backbone, output: Any) -> dict[str, Any]:
    """Gives the parts of an output that tell whether a subject is there. It takes NumPy's too."""
    grid, token = backbone.features(output)
    parts = {"token": grid.mean((1, 2), dtype=np.float32) if token is None else token}
    if backbone.text:
        parts["joint"] = backbone.joint_embedding(output)
    return {name: part.astype(np.float32) for name, part in parts.items()}


def predict(method: Method, variables: Variables, inputs: jax.Array) -> Prediction:
    """Predicts from pixels or from the cached output, and adds what the closer look needs."""
    output, seen = inputs, {}
    if not method.after_trunk:
        output, seen["attention"] = run(method, own_variables(variables), inputs)
    prediction = method.clone(after_trunk=True).bind(variables).predict(output)
    added = {TRUNK + name: part for name, part in (seen | view(method.backbone, output)).items()}
    return prediction._replace(statistics=prediction.statistics | added)


def _is_attention(path: tuple[Any, ...]) -> bool:
    """Of a pair, the backbone that gives the regions says where to look."""
    names = [getattr(step, "key", "") for step in path]
    return "attention" in names and PARTS[1] not in names
