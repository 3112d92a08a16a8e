"""ViT (Dosovitskiy et al. 2021) and DINOv2 (Oquab et al. 2023; registers: Darcet et al. 2024).

The embedding is the first stage, and each block another. Stages pass on tokens
[batch, 1 + registers + side², C], the class token first.
"""

import dataclasses
import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from chrf_jax.backbones.backbone import Backbone, Checkpoint, Features
from chrf_jax.backbones.renaming import renaming
from chrf_jax.backbones.transformer_layers import Block, LayerNorm, small_normal
from chrf_jax.layers.basic import repeated

HALF = 0.5, 0.5, 0.5
WIDE = 256  # a narrower transformer spends its time outside the matrix products

_from_dinov2 = renaming(
    {r"^dinov2(_with_registers)?\.": ""}, without=r"embeddings\.mask_token|classifier\."
)
_from_vit = renaming(
    {
        r"^vit\.": "",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "intermediate.dense": "mlp.fc1",
        r"(?<!attention\.)output.dense": "mlp.fc2",
    },
    without=r"pooler\.|classifier\.",
)


@functools.cache
def _resampling(size: int, source: int, antialiased: str) -> np.ndarray:
    """Gives the matrix [size, source] of PyTorch's resampling, which JAX's is not."""
    if antialiased:  # PyTorch then follows Pillow
        identity = Image.fromarray(np.eye(source, dtype=np.float32))
        return np.asarray(identity.resize((source, size), Image.Resampling[antialiased.upper()]))
    centres = (np.arange(size) + 0.5) * source / size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    # Keys's cubic kernel, at the distance d.
    a = -0.75
    d = np.abs(taps - centres[:, None])
    near = ((a + 2) * d - a - 3) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d <= 1, near, far)
    picks = taps.clip(0, source - 1)[..., None] == np.arange(source)
    return np.einsum("st,sti->si", weights, picks).astype(np.float32)


def is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def as_grid(patches: Array) -> Array:
    side = math.isqrt(patches.shape[1])
    return patches.reshape(len(patches), side, side, -1)


class Embeddings(nn.Module):
    """Turns patches into tokens, adds the resampled positions, and puts other tokens in front."""

    network: "Vit"

    @nn.compact
    def __call__(self, images: Array) -> Array:
        network = self.network
        batch, width, patch = len(images), network.width, network.patch
        side = images.shape[1] // patch
        shape = patch, patch, 3, width
        kernel = self.param("patch_embeddings_projection_weight", small_normal, shape)
        bias = self.param("patch_embeddings_projection_bias", nn.initializers.zeros, width)
        cells = images.reshape(batch, side, patch, side, patch, 3)
        patches = jnp.einsum("nyixjc,ijcd->nyxd", cells, kernel.astype(images.dtype)) + bias

        in_front = []
        if network.class_token:
            in_front.append(self.param("cls_token", small_normal, (1, 1, width)))
        cells_trained = network.trained_side**2
        shape_of_table = 1, len(in_front) + cells_trained, width
        table = self.param("position_embeddings", small_normal, shape_of_table)
        in_front = [token + table[:, :1] for token in in_front]
        if network.registers:
            in_front.append(
                self.param("register_tokens", small_normal, (1, network.registers, width))
            )

        resample = _resampling(side, network.trained_side, network.antialiased)
        trained = table[0, -cells_trained:].reshape(network.trained_side, -1)
        by_row = jnp.matmul(resample, trained, precision="highest").reshape(side, -1, width)
        patches += jnp.matmul(resample[None], by_row, precision="highest")
        tokens = [jnp.tile(each, (batch, 1, 1)) for each in in_front]
        return jnp.concatenate([*tokens, patches.reshape(batch, -1, width)], 1).astype(images.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vit(Backbone):
    width: int
    depth: int
    heads: int
    patch: int = 16
    trained_side: int = 14  # of the grid that the published positions are for
    antialiased: str = ""  # the filter that resamples them, if it is not plain bicubic
    class_token: bool = True
    registers: int = 0
    hidden: int = 0  # the width of the feed-forward layers, if it is not the usual one
    activation: str = "gelu"
    gated: bool = False  # SwiGLU, as in the largest DINOv2
    layer_scale: bool = False
    epsilon: float = 1e-12

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return (Checkpoint("google/{backbone}-patch16-224", _from_vit, mean=HALF, deviation=HALF),)

    @property
    def gains_from_bfloat16_on_cpu(self) -> bool:
        return self.width >= WIDE

    def fitting_size(self, size: int) -> int:
        return self.patch * round(size / self.patch)

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.patch,) + (1,) * self.depth

    def stage(self, index: int, x: Array, train: bool) -> Array:
        if index == 0:
            return self.embed(x)
        is_last = index == self.depth
        block = repeated(Block, self.remat)(
            heads=self.heads,
            hidden=self.hidden or (8 * self.width // 3 if self.gated else 4 * self.width),
            activation="swiglu" if self.gated else self.activation,
            epsilon=self.epsilon,
            layer_scale=self.layer_scale,
            sows_attention=is_last and self.class_token,
            name=f"encoder_layer_{index - 1}",
        )
        x = block(x, False)
        return self.finish(x) if is_last else x

    def embed(self, images: Array) -> Array:
        return Embeddings(self, name="embeddings")(images)

    def finish(self, tokens: Array) -> Array:
        """Follows the last block."""
        return LayerNorm(self.epsilon, name="layernorm")(tokens)

    def features(self, output: Array) -> Features:
        return Features(as_grid(output[:, 1 + self.registers :]), output[:, 0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dinov2(Vit):
    patch: int = 14
    trained_side: int = 37
    layer_scale: bool = True
    epsilon: float = 1e-6

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return (Checkpoint("facebook/{backbone}", _from_dinov2),)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dinov2WithRegisters(Dinov2):
    registers: int = 4
    antialiased: str = "bicubic"
