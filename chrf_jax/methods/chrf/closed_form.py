"""What CHRF offers to a fit in closed form: regions that need no steps, and what it classifies."""

import itertools
from typing import Any

import numpy as np
from jax import Array

from chrf_jax.methods.chrf import clusters
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.methods.method import Method, Variables

# Banks act only through steps. Without a bias, a left-out photo's label would show in the fit.
SETTINGS = {"model.center_bank": False, "model.classifier_bias": True}
ONLY_FOR_STEPS = (
    "model.bank_rate",
    "model.center_bank",
    "model.label_smoothing",
    "model.logit_scale",
    "model.logit_scale_classes",
    "model.orthogonal_weights",
    "model.regularize_coarsest",
)


def has_only_classifiers_to_learn(method: Method) -> bool:
    """Tells whether only classifiers learn above the trunk. A subclass may have other weights."""
    if type(method) is not Chrf:
        return False
    return method.pooling is clusters.ClusteredRegions and method.fusion in (OrthogonalFusion, None)


def with_statistics(
    method: Method, variables: Variables, sample: Any, rng: np.random.Generator
) -> Variables:
    """Sets the clusters and the tokens' statistics from the trunk's output for some photos."""
    grid, token = method.backbone.features(sample)
    statistics = dict(variables["batch_stats"])
    for level in range(len(method.ancestors)):
        regions = len(statistics[f"rfm_{level}"]["parts"])
        statistics[f"rfm_{level}"] = clusters.k_means(np.asarray(grid), regions, rng)
        if token is not None:
            tokens = np.asarray(token, np.float32)
            statistics[f"token_norm_{level}"] = {"mean": tokens.mean(0), "var": tokens.var(0)}
    variables = variables | {"batch_stats": statistics}
    if not method.use_names:
        return variables
    joints = unit_joints(method, sample)
    return with_names(variables, mean=joints.mean(0), gain=1 / np.sqrt(joints.var(0) + 1e-5))


def unit_joints(method: Method, outputs: Any) -> np.ndarray:
    joints = np.asarray(method.backbone.joint_embedding(outputs), np.float32)
    return joints / np.linalg.norm(joints, axis=1, keepdims=True)


def with_names(variables: Variables, **fitted: Any) -> Variables:
    """Sets some of the parameters of `NameVotes`."""
    arrays = {name: np.asarray(value, np.float32) for name, value in fitted.items()}
    params = variables["params"]
    return variables | {"params": params | {"names": params["names"] | arrays}}


def feature_blocks(method: Method, output: Any, width: int) -> list[slice]:
    """Says where a classifier's input has the regions, any token and any joint embedding."""
    _, token = method.backbone.features(output[None])
    others = [] if token is None else [token.shape[1]]
    if method.use_names:
        others.append(method.backbone.joint_embedding(output[None]).shape[1])
    edges = np.cumsum([0, width - sum(others), *others]).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def classifier_inputs(method: Method, variables: Variables, images: Array) -> list[Array]:
    """Gives the features [batch, D] that each level's classifier reads."""
    return [level.embedding for level in method.bind(variables)(images)]


def with_classifiers(variables: Variables, classifiers: list[dict[str, np.ndarray]]) -> Variables:
    """Sets each level's classifier, from a `kernel` and a `bias`."""
    named = {f"classifier_{level}": each for level, each in enumerate(classifiers)}
    return variables | {"params": variables["params"] | named}
