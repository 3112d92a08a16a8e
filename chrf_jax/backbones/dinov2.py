"""DINOv2 (Oquab et al. 2023): the embedding, then one stage a transformer block.

Stages pass on tokens [batch, 1 + side², C], the class token first.
"""

import dataclasses
import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from chrf_jax.backbones.stages import Backbone, Features
from chrf_jax.layers.basic import repeated, widen

PATCH = 14
TRAINED_SIDE = 37  # of the grid that the published positions are for

small_normal = nn.initializers.normal(0.02)


def _norm(name: str, x: Array) -> Array:
    return nn.LayerNorm(1e-6, use_fast_variance=False, name=name)(x).astype(x.dtype)


def _dense(name: str, x: Array, features: int) -> Array:
    return nn.Dense(features, dtype=x.dtype, kernel_init=small_normal, name=name)(x)


@functools.cache
def _bicubic(size: int) -> np.ndarray:
    """[size, TRAINED_SIDE]: resamples as PyTorch does, which `jax.image.resize` does not."""
    centres = (np.arange(size) + 0.5) * TRAINED_SIDE / size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    picks = taps.clip(0, TRAINED_SIDE - 1)[..., None] == np.arange(TRAINED_SIDE)
    return np.einsum("st,sti->si", weights, picks).astype(np.float32)


class Embeddings(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: Array) -> Array:
        batch, side = len(images), images.shape[1] // PATCH
        shape = PATCH, PATCH, 3, self.width
        kernel = self.param("patch_embeddings_projection_weight", small_normal, shape)
        bias = self.param("patch_embeddings_projection_bias", nn.initializers.zeros, self.width)
        cells = images.reshape(batch, side, PATCH, side, PATCH, 3)
        patches = jnp.einsum("nyixjc,ijcd->nyxd", cells, kernel.astype(images.dtype)) + bias
        token = self.param("cls_token", small_normal, (1, 1, self.width))
        table = self.param(
            "position_embeddings", small_normal, (1, 1 + TRAINED_SIDE**2, self.width)
        )
        resample = _bicubic(side)
        trained = table[0, 1:].reshape(TRAINED_SIDE, TRAINED_SIDE, -1)
        patches += jnp.einsum("yh,hwc,xw->yxc", resample, trained, resample, precision="highest")
        tokens = jnp.tile(token + table[:, :1], (batch, 1, 1))
        flat = patches.reshape(batch, -1, self.width)
        return jnp.concatenate([tokens, flat], 1).astype(images.dtype)


class Block(nn.Module):
    heads: int
    gated: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width = x.shape[-1]
        first, second = (
            self.param(f"layer_scale{number}_lambda1", nn.initializers.ones, width).astype(x.dtype)
            for number in (1, 2)
        )
        x += first * _dense("attention_output_dense", self._attend(_norm("norm1", x)), width)
        return x + second * self._feed_forward(_norm("norm2", x))

    @nn.nowrap
    def _attend(self, x: Array) -> Array:
        query, key, value = (
            _dense(f"attention_attention_{name}", x, x.shape[-1])
            .reshape(*x.shape[:2], self.heads, -1)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = widen(query / math.sqrt(query.shape[-1]) @ key.swapaxes(2, 3))
        return (nn.softmax(scores).astype(x.dtype) @ value).swapaxes(1, 2).reshape(x.shape)

    @nn.nowrap
    def _feed_forward(self, x: Array) -> Array:
        width = x.shape[-1]
        if not self.gated:
            hidden = nn.gelu(_dense("mlp_fc1", x, 4 * width), approximate=False)
            return _dense("mlp_fc2", hidden, width)
        gate, hidden = jnp.split(_dense("mlp_weights_in", x, 16 * width // 3), 2, -1)
        return _dense("mlp_weights_out", nn.silu(gate) * hidden, width)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dinov2(Backbone):
    width: int
    depth: int
    heads: int
    gated: bool = False  # SwiGLU, as in the largest model

    unused_prefixes = ("embeddings.mask_token",)

    @property
    def strides(self) -> tuple[int, ...]:
        return PATCH, *(1,) * self.depth

    def stage(self, index: int, x: Array, train: bool, remat: bool) -> Array:
        if index == 0:
            return Embeddings(self.width, name="embeddings")(x)
        block = repeated(Block, remat)(self.heads, self.gated, name=f"encoder_layer_{index - 1}")
        x = block(x, False)
        return _norm("layernorm", x) if index == self.depth else x

    def features(self, output: Array) -> Features:
        side = math.isqrt(output.shape[1] - 1)
        return Features(output[:, 1:].reshape(len(output), side, side, -1), output[:, 0])
