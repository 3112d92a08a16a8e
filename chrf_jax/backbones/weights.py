"""Pretrained weights, from the Hugging Face hub or a safetensors file with the published names."""

import re
from collections.abc import Mapping

import huggingface_hub
import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from chrf_jax.backbones import Backbone, Stages
from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.methods.method import Method, Variables, is_backbone

TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
TORCH_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}  # of kernels, by their rank

# Jitted here, so that all who ask for its shapes or values share one trace.
initial = jax.jit(Method.initial_variables, static_argnums=0)


def shapes(method: Method) -> Variables:
    return initial.eval_shape(method, jax.eval_shape(jax.random.key, 0))


def read(source: str) -> dict[str, np.ndarray]:
    file = files.absolute(source)
    if not file.is_file():
        if source.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            raise UserError(f"The weights file {file} does not exist.")
        try:
            file = files.absolute(huggingface_hub.hf_hub_download(source, "model.safetensors"))
        except Exception as error:  # the hub's client has many kinds, and all have one cure
            raise UserError(
                f"Cannot get the weights {source} from the Hugging Face hub "
                f"({type(error).__name__}): the name is wrong, or the hub is out of reach.\n"
                "Set --config.model.pretrained to another name, or to a local safetensors file."
            ) from None
    try:
        return safetensors.numpy.load(file.read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"Cannot read {file} as a safetensors file: {error}") from None


def convert(weights: Mapping[str, np.ndarray], backbone: Backbone, source: str) -> Variables:
    """Gives the variables of the whole backbone. Every weight must match, in both directions."""
    image = jax.ShapeDtypeStruct((1, backbone.stride(), backbone.stride(), 3), np.float32)
    layers = jax.eval_shape(lambda x: Stages(backbone).init(jax.random.key(0), x, False), image)
    # Our layers' names have `_` where the file has either `.` or `_`.
    spare = {
        name.replace(".", "_"): name
        for name in weights
        if not name.startswith(backbone.unused_prefixes) and not name.endswith("batches_tracked")
    }
    variables = {}
    problems: dict[str, list[str]] = {"missing": [], "of another shape": []}
    for path, wanted in traverse_util.flatten_dict(layers).items():
        layer, last = "_".join(path[1:-1]), TORCH_NAMES.get(path[-1], path[-1])
        if not (name := spare.pop(f"{layer}_{last}", None)):
            problems["missing"].append(f"{layer.replace('_', '.')}.{last}")
            continue
        value = weights[name].astype(np.float32)
        variables[path] = value.transpose(TORCH_AXES.get(value.ndim, range(value.ndim)))
        if variables[path].shape != wanted.shape:
            problems["of another shape"].append(name)
    problems["left over"] = sorted(spare.values())
    if found := [f"{what}: {some(names, 2)}" for what, names in problems.items() if names]:
        raise UserError(f"The weights {source} do not fit model.backbone ({'; '.join(found)}).")
    return traverse_util.unflatten_dict(variables)


def graft(variables: Variables, pretrained: Variables) -> Variables:
    """Puts the pretrained layers into a method's trunk and into each of its branches."""
    flat, layers = traverse_util.flatten_dict(variables), traverse_util.flatten_dict(pretrained)
    for collection, part, *rest in list(flat):
        if layers and is_backbone(part):
            flat[collection, part, *rest] = layers[collection, *rest]
    return traverse_util.unflatten_dict(flat)
