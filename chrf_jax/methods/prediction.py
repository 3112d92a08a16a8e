"""What a method gives for a batch. It needs no JAX, so that an ONNX export can give it too."""

from typing import NamedTuple

from chrf_jax.utils.arrays import Array


class Prediction(NamedTuple):
    log_probs: dict[str, list[Array]]  # named outputs, with [batch, classes] for each level
    paths: Array  # [batch, finest classes]: log-probabilities of whole paths through the tree
    embedding: Array  # [batch, D], with unit norm
    statistics: dict[str, Array]  # [batch] each; evaluation reports their means
    trunk: dict[str, Array] | None = None  # what the closer look needs of it. No method sets this.
