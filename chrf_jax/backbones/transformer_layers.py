"""The layers that all transformers share, for photos and for text."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from chrf_jax.layers.basic import widen

small_normal = nn.initializers.normal(0.02)


# These three are jitted so that an ONNX export knows them by name, and keeps each whole.
@jax.jit
def layer_norm_of_rows(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    centred = widen(x) - widen(x).mean(-1, keepdims=True)
    gain = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon) * scale
    return (centred * gain + bias).astype(x.dtype)


@jax.jit
def softmax_of_rows(x: Array) -> Array:
    return nn.softmax(x)


@jax.jit
def exact_gelu(x: Array) -> Array:
    """JAX's own takes `erfc`, which is three times as slow on a CPU."""
    wide = widen(x)
    return (wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


# By the names that checkpoints give them.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": exact_gelu,
    "gelu_pytorch_tanh": lambda x: nn.gelu(widen(x)).astype(x.dtype),
    "quick_gelu": lambda x: (widen(x) * nn.sigmoid(1.702 * widen(x))).astype(x.dtype),
}


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1], jnp.float32)
        return layer_norm_of_rows(x, scale, bias, self.epsilon)


class Dense(nn.Module):
    """A linear layer in the dtype of its input, which can also read a kernel that is `packed`."""

    features: int
    use_bias: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        kernel: Array
        if self.has_variable("params", "packed_kernel"):
            kernel, axis = self.get_variable("params", "packed_kernel"), 1
        else:
            kernel, axis = self.param("kernel", small_normal, (x.shape[-1], self.features)), 0
        # A CPU's bfloat16 instructions are used only for products that give float32.
        axes: Any = ([1], [axis]), ([], [])
        y = jax.lax.dot_general(rows, kernel.astype(x.dtype), axes, None, widen(x).dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, self.features).astype(x.dtype)
        return y.astype(x.dtype).reshape(*x.shape[:-1], self.features)


def dense(name: str, x: Array, features: int, use_bias: bool = True) -> Array:
    """Makes a linear layer in the calling module, and applies it."""
    return Dense(features, use_bias, name=name)(x)


def packed(variables: dict[str, Any]) -> dict[str, Any]:
    """Gives frozen variables in the form that a CPU multiplies fastest in bfloat16.

    The blocks' kernels are cast and transposed once, in place of once for each photo.
    """
    flat = {}
    for (*layers, name), array in traverse_util.flatten_dict(variables).items():
        if name == "kernel" and layers[-1].startswith(("attention_", "mlp_")):
            name, array = "packed_kernel", np.asarray(array).astype(jnp.bfloat16).T.copy()
        flat[*layers, name] = array
    return traverse_util.unflatten_dict(flat)


def attend(queries: Array, tokens: Array, heads: int, causal: bool = False) -> tuple[Array, Array]:
    """Makes the layers of multi-head attention in the calling module, and applies them.

    Gives the output [batch, queries, C], and the first query's weights [batch, heads, tokens].
    """
    batch, _, width = tokens.shape
    query = dense("attention_attention_query", queries, width)
    key = dense("attention_attention_key", tokens, width)
    value = dense("attention_attention_value", tokens, width)
    if batch == 1 and tokens.dtype == jnp.bfloat16 and jax.default_backend() == "cpu":
        # One head's scores stay in a core's cache, which halves the time.
        by_head = [jnp.split(x[0], heads, 1) for x in (query, key, value)]
        outputs = list(map(functools.partial(_attention, causal=causal), *by_head))
        mixed = jnp.hstack([head for head, _ in outputs])[None]
        first = jnp.stack([weights[0] for _, weights in outputs])[None]
    else:
        query, key, value = (
            x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (query, key, value)
        )
        mixed, weights = _attention(query, key, value, causal)
        mixed, first = mixed.swapaxes(1, 2).reshape(queries.shape), weights[:, :, 0]
    return dense("attention_output_dense", mixed, width), first


def _attention(query: Array, key: Array, value: Array, causal: bool) -> tuple[Array, Array]:
    """Gives softmax(QKᵀ/√d)V, and the softmax. Each input is [..., tokens, d]."""
    product = functools.partial(jnp.einsum, preferred_element_type=widen(query).dtype)
    scores = product("...qd,...kd->...qk", query / math.sqrt(query.shape[-1]), key)
    if causal:
        scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)
    weights = softmax_of_rows(scores)
    mixed = product("...qk,...kd->...qd", weights.astype(value.dtype), value)
    return mixed.astype(value.dtype), weights


def feed_forward(x: Array, hidden: int, activation: str) -> Array:
    """Makes a two-layer perceptron in the calling module, and applies it."""
    if activation == "swiglu":
        gate, value = jnp.split(dense("mlp_weights_in", x, 2 * hidden), 2, -1)
        return dense("mlp_weights_out", nn.silu(gate) * value, x.shape[-1])
    activate = ACTIVATIONS[activation]
    return dense("mlp_fc2", activate(dense("mlp_fc1", x, hidden)), x.shape[-1])


class Block(nn.Module):
    """A block applies self-attention and then a feed-forward layer, each after a LayerNorm."""

    heads: int
    hidden: int
    activation: str
    epsilon: float
    layer_scale: bool = False
    causal: bool = False  # a token sees only those before it
    sows_attention: bool = False  # that of the first token, into `intermediates`

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        normed = LayerNorm(self.epsilon, name="norm1")(x)
        attended, weights = attend(normed, normed, self.heads, self.causal)
        if self.sows_attention:
            self.sow("intermediates", "attention", weights)
        x += self._scaled(1, attended)
        normed = LayerNorm(self.epsilon, name="norm2")(x)
        return x + self._scaled(2, feed_forward(normed, self.hidden, self.activation))

    @nn.nowrap
    def _scaled(self, number: int, x: Array) -> Array:
        if not self.layer_scale:
            return x
        scale = self.param(f"layer_scale{number}_lambda1", nn.initializers.ones, x.shape[-1])
        return scale.astype(x.dtype) * x
