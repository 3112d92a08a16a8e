"""What a method gives for a batch. It needs no JAX, so that an ONNX export can give it too."""

from typing import NamedTuple

from chrf_jax.utils.arrays import Array

TRUNK = "trunk/"
# A method that uses names has these too, and its novelty reads them.
PHOTOS = "without_vote_of_names"  # an output
NAME_COSINE = "cosine_to_name"  # a statistic: between the photo and its answer's name
WITHOUT_PHOTOS = "answered_by_name"  # a statistic: 1 if its answer is a class without photos


class Prediction(NamedTuple):
    log_probs: dict[str, list[Array]]  # named outputs, with [batch, classes] for each level
    paths: Array  # [batch, finest classes]: log-probabilities of whole paths through the tree
    embedding: Array  # [batch, D], with unit norm
    statistics: dict[str, Array]  # [batch] each; evaluation reports their means

    @property
    def trunk(self) -> dict[str, Array]:
        """Gives what a backend has put among the statistics for the closer look."""
        added = filter(lambda name: name.startswith(TRUNK), self.statistics)
        return {name.removeprefix(TRUNK): self.statistics[name] for name in added}
