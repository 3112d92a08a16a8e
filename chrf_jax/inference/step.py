"""The jitted prediction step."""

import jax
from jax.sharding import AbstractMesh, Mesh

from chrf_jax.layers.sharding import by_batch, replicated
from chrf_jax.methods.method import Method, Prediction, Variables


def make_predict_step(method: Method, mesh: Mesh | AbstractMesh) -> jax.stages.Wrapped:
    """Gives `(variables, images) -> Prediction`, whole on every host."""

    def predict_step(variables: Variables, images: jax.Array) -> Prediction:
        return method.bind(variables).predict(method.prepare(images))

    return jax.jit(
        predict_step,
        in_shardings=(replicated(mesh), by_batch(mesh)),
        out_shardings=replicated(mesh),
    )
