"""Puts published tensors into a backbone's variables."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from chrf_jax import backbones
from chrf_jax.backbones import hub
from chrf_jax.backbones.backbone import Backbone, Checkpoint
from chrf_jax.backbones.pair import PARTS, Pair
from chrf_jax.backbones.renaming import Tensors
from chrf_jax.backbones.trunk import Trunk, is_backbone
from chrf_jax.utils.errors import UserError, some

Variables = dict[str, Any]

TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
TORCH_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}  # of kernels, by their rank


class Pretrained(NamedTuple):
    backbone: Backbone  # which normalises images as the weights expect
    variables: Variables  # of all its stages

    def graft(self, variables: Variables) -> Variables:
        """Gives a model's variables, with these in its submodules `trunk` and `branch_N`."""
        return graft(variables, self.variables)


def load_pretrained(backbone: Backbone | str = "resnet50", weights: str = "auto") -> Pretrained:
    """Loads a backbone's weights, and the normalisation of images that they expect.

    `weights` is a name on the Hugging Face hub, a safetensors file or its folder, or `auto`.
    """
    name = backbone if isinstance(backbone, str) else ""
    backbone = backbones.find(backbone)
    known = _known_weights(backbone)
    if weights == "auto":
        usual = backbones.published_weights(name, backbone) if name else known
        if not usual:
            raise UserError("This backbone has no default weights. Name them.")
        weights = usual[0]
    if isinstance(backbone, Pair):
        return _load_pair(backbone, weights)
    card, variables = convert(hub.read_weights(weights), backbone, weights)
    stated = None if weights in known else hub.stated_normalization(weights)
    mean, deviation = stated or (card.mean, card.deviation)
    return Pretrained(dataclasses.replace(backbone, mean=mean, deviation=deviation), variables)


def _load_pair(pair: Pair, weights: str) -> Pretrained:
    sources = backbones.parts(weights)
    if len(sources) != 2:
        raise UserError(f"model.backbone is a pair, so {weights} must be two names joined by +.")
    first, second = map(load_pretrained, [pair.for_regions, pair.for_names], sources)
    params = dict(zip(PARTS, [first.variables["params"], second.variables["params"]], strict=True))
    return Pretrained(Pair.of(first.backbone, second.backbone), {"params": params})


def _known_weights(backbone: Backbone) -> list[str]:
    """Names the weights on a backbone's cards. Only a shipped one has a name for `{backbone}`."""
    undilated = dataclasses.replace(backbone, dilate=False)
    shipped = [name for name, each in backbones.BACKBONES.items() if each == undilated]
    if shipped:
        return [known for name in shipped for known in backbones.published_weights(name, backbone)]
    return [card.name for card in backbone.checkpoints if card.name and "{" not in card.name]


def convert(published: Tensors, backbone: Backbone, source: str) -> tuple[Checkpoint, Variables]:
    """Turns a backbone's published tensors into Flax's variables."""
    image = jax.ShapeDtypeStruct((1, backbone.stride(), backbone.stride(), 3), np.float32)
    shapes = jax.eval_shape(lambda x: Trunk(backbone).init(jax.random.key(0), x), image)
    return matched(published, shapes, backbone.checkpoints or (Checkpoint(source),), source)


def matched(
    published: Tensors, shapes: Variables, cards: Sequence[Checkpoint], source: str
) -> tuple[Checkpoint, Variables]:
    """Fills variables of these shapes with PyTorch's tensors, by the card whose names fit best.

    Every weight must then match, in both directions.
    """
    expected = traverse_util.flatten_dict(shapes)
    paths = {_torch_name(path): path for path in expected}

    def fit(card: Checkpoint) -> int:
        return len(_published_names(card.rearrange(published), card).keys() & paths.keys())

    card = max(cards, key=fit)
    published = card.rearrange(published)
    names = _published_names(published, card)

    variables = {}
    misshapen = []
    for ours in paths.keys() & names.keys():
        value = published[names[ours]].astype(np.float32)
        value = value.transpose(TORCH_AXES.get(value.ndim, range(value.ndim)))
        variables[paths[ours]] = value
        if value.shape != expected[paths[ours]].shape:
            misshapen.append(names[ours])

    unmatched = {
        "missing": [ours.replace("_", ".") for ours in paths if ours not in names],
        "of another shape": sorted(misshapen),
        "left over": sorted(theirs for ours, theirs in names.items() if ours not in paths),
    }
    problems = [f"{problem}: {some(which, 2)}" for problem, which in unmatched.items() if which]
    if problems:
        raise UserError(f"The weights {source} do not fit model.backbone ({'; '.join(problems)}).")
    return card, traverse_util.unflatten_dict(variables)


def _torch_name(path: tuple[str, ...]) -> str:
    """Gives PyTorch's name for one of our variables, with `_` in place of `.`."""
    _collection, *modules, variable = path
    return "_".join([*modules, TORCH_NAMES.get(variable, variable)])


def _published_names(published: Tensors, card: Checkpoint) -> dict[str, str]:
    """Gives the published name of each tensor that is needed, by our `_torch_name` for it."""
    names = {}
    for theirs in published:
        if theirs.endswith("num_batches_tracked"):
            continue
        ours = card.rename(theirs)
        if ours:
            names[ours.replace(".", "_")] = theirs
    return names


def graft(variables: Variables, pretrained: Variables) -> Variables:
    """Copies a whole backbone's variables into a model's trunk, and into each of its branches."""
    grafted = traverse_util.flatten_dict(variables)
    layers = traverse_util.flatten_dict(pretrained)
    targets = [path for path in grafted if is_backbone(path[1])] if layers else []
    if layers and not targets:
        raise UserError("The model has no submodule named trunk or branch_N to take the weights.")
    for collection, part, *rest in targets:
        if (collection, *rest) not in layers:
            raise UserError(f"{part} has {rest[0]}, which the backbone lacks. Rename {part}.")
        grafted[collection, part, *rest] = layers[collection, *rest]
    return traverse_util.unflatten_dict(grafted)
