"""The jitted prediction step."""

from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh

from chrf_jax.inference import frozen_trunk
from chrf_jax.layers import sharding
from chrf_jax.layers.sharding import by_batch, replicated
from chrf_jax.methods.method import Method, Prediction, Variables

# A GPU otherwise sums in any order, and chooses its kernels by timing them.
REPEATABLE_ON_GPU = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}


def repeatable(wanted: bool) -> dict[str, Any] | None:
    """The compiler options under which a step always gives the same bits."""
    return REPEATABLE_ON_GPU if wanted and jax.default_backend() == "gpu" else None


def predict(
    method: Method, variables: Variables, inputs: jax.Array, closer_look: bool
) -> Prediction:
    if closer_look:
        return frozen_trunk.predict(method, variables, inputs)
    return method.bind(variables).predict(method.prepare(inputs))


def make_predict_step(
    method: Method,
    mesh: Mesh | AbstractMesh,
    embeddings: bool = True,
    deterministic: bool = False,
    closer_look: bool = False,
) -> jax.stages.Wrapped:
    """Gives `(variables, images) -> Prediction`, all of which every host can fetch.

    Without `embeddings`, the embedding has no columns.
    """

    def predict_step(variables: Variables, images: jax.Array) -> Prediction:
        with sharding.on(mesh):
            found = predict(method, variables, images, closer_look)
        return found if embeddings else found._replace(embedding=found.embedding[:, :0])

    return jax.jit(
        predict_step,
        in_shardings=(replicated(mesh), by_batch(mesh)),
        out_shardings=by_batch(mesh) if jax.process_count() == 1 else replicated(mesh),
        compiler_options=repeatable(deterministic),
    )
