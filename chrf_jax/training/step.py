"""The jitted steps. State is replicated over the mesh, and the batch is split across it."""

from typing import Any, NamedTuple

import jax
import optax
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from chrf_jax.layers import colour
from chrf_jax.methods.method import Method, Prediction, Variables
from chrf_jax.training.optimizer import Phase

# By default XLA's CPU compiler merges recomputation away, and orders work for many cores at once.
CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


class State(NamedTuple):
    step: Array
    variables: Variables  # `params`, `batch_stats` and, for CHRF, `center_bank`
    optimizer: optax.OptState


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("batch"))


def trainable(variables: Variables, phase: Phase) -> dict[str, Any]:
    """Frozen parameters get neither gradients nor optimiser state."""
    frozen = {"trunk"} if phase.freeze_trunk else set()
    return {name: part for name, part in variables["params"].items() if name not in frozen}


def make_train_step(
    method: Method,
    phase: Phase,
    mesh: Mesh | AbstractMesh,
    brightness: float = 0.0,
    saturation: float = 0.0,
) -> jax.stages.Wrapped:
    """Gives `(state, images, labels, key) -> (state, metrics)`, which consumes its state."""

    def train_step(
        state: State, images: Array, labels: Array, key: Array
    ) -> tuple[State, dict[str, Array]]:
        colour_key, method_key = jax.random.split(jax.random.fold_in(key, state.step))
        images = colour.jitter(colour_key, images, brightness, saturation)
        old = state.variables

        def loss(params: dict[str, Any]) -> tuple[Any, Any]:
            terms, moved = method.apply(
                old | {"params": old["params"] | params},
                images,
                labels,
                method_key,
                phase.freeze_trunk,
                method="loss_terms",
                mutable=[name for name in old if name != "params"],
            )
            return sum(terms.values()), (terms, moved)

        params = trainable(old, phase)
        (total, (terms, moved)), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, optimizer = phase.optimizer().update(gradients, state.optimizer, params)
        variables = moved | {"params": old["params"] | optax.apply_updates(params, updates)}
        metrics = terms | {"loss": total, "gradient_norm": optax.tree.norm(gradients)}
        return State(state.step + 1, variables, optimizer), metrics

    return jax.jit(
        train_step,
        in_shardings=(replicated(mesh), by_batch(mesh), by_batch(mesh), replicated(mesh)),
        out_shardings=replicated(mesh),
        donate_argnums=0,
        compiler_options=CPU_OPTIONS if jax.default_backend() == "cpu" else None,
    )


def make_predict_step(method: Method, mesh: Mesh | AbstractMesh) -> jax.stages.Wrapped:
    """Gives `(variables, images) -> Prediction`, whole on every host."""

    def predict_step(variables: Variables, images: Array) -> Prediction:
        return method.bind(variables).predict(images)

    return jax.jit(
        predict_step,
        in_shardings=(replicated(mesh), by_batch(mesh)),
        out_shardings=replicated(mesh),
    )
