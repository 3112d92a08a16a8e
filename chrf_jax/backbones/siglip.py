"""SigLIP (Zhai et al. 2023) and SigLIP 2 (Tschannen et al. 2025).

They have no class token. The last stage pools the patches by attention, and puts the result in its
place. That pooled token is the joint embedding.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from chrf_jax.backbones.backbone import Checkpoint, Features
from chrf_jax.backbones.language import Text
from chrf_jax.backbones.renaming import (
    BLOCK_NAMES,
    Tensors,
    changed,
    renaming,
    with_split_projections,
)
from chrf_jax.backbones.transformer import HALF, Vit, as_grid, is_square
from chrf_jax.backbones.transformer_layers import LayerNorm, attend, feed_forward, small_normal

SHARED_NAMES = BLOCK_NAMES | {"position_embedding.weight": "position_embeddings"}
PHOTO_NAMES = SHARED_NAMES | {
    r"^vision_model\.": "",
    r"patch_embedding\.": "patch_embeddings.projection.",
    "post_layernorm": "layernorm",
}
TEXT_NAMES = SHARED_NAMES | {
    r"^text_model\.(embeddings\.)?": "",
    "final_layer_norm": "layernorm",
    r"^head\.": "projection.",
}


class AttentionPooling(nn.Module):
    """A learnt probe attends to the patches (the paper's MAP head)."""

    network: "Siglip"

    @nn.compact
    def __call__(self, patches: Array) -> Array:
        network = self.network
        probe = self.param("probe", small_normal, (1, 1, network.width))
        probes = jnp.tile(probe.astype(patches.dtype), (len(patches), 1, 1))
        pooled, weights = attend(probes, patches, network.heads)
        self.sow("intermediates", "attention", weights)
        normed = LayerNorm(network.epsilon, name="layernorm")(pooled)
        return pooled + feed_forward(
            normed, network.hidden or 4 * network.width, network.activation
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Siglip(Vit):
    class_token: bool = False
    activation: str = "gelu_pytorch_tanh"
    epsilon: float = 1e-6
    mean: tuple[float, ...] = HALF
    deviation: tuple[float, ...] = HALF

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        rename = renaming(PHOTO_NAMES, without=r"text_model\.|logit_|classifier\.")
        return (Checkpoint("google/{backbone}-patch16-224", rename, HALF, HALF, self._rearranged),)

    def _rearranged(self, published: Tensors) -> Tensors:
        def as_convolution(kernel: np.ndarray) -> np.ndarray:
            """SigLIP 2's NaFlex models keep it as a linear layer."""
            if kernel.ndim == 4:
                return kernel
            return kernel.reshape(len(kernel), -1, self.patch, 3).transpose(0, 3, 1, 2)

        changes = {"patch_embedding.weight": as_convolution}
        return changed(with_split_projections(_with_batch_axis(published)), changes)

    def finish(self, tokens: Array) -> Array:
        patches = super().finish(tokens)
        return jnp.concatenate([AttentionPooling(self, name="head")(patches), patches], 1)

    def features(self, output: Array) -> Features:
        if is_square(output.shape[1]):  # only the last stage adds the pooled token
            return Features(as_grid(output))
        return super().features(output)

    def joint_embedding(self, output: Array) -> Array:
        return output[:, 0]


def _with_batch_axis(published: Tensors) -> Tensors:
    return changed(published, {"position_embedding.weight": lambda table: table[None]})


TEXT_CARD = Checkpoint("", renaming(TEXT_NAMES, only=r"text_model\."), rearrange=_with_batch_axis)
BASE_TEXT = Text(
    width=768,
    depth=12,
    heads=12,
    hidden=3072,
    length=64,
    joint_width=768,
    activation="gelu_pytorch_tanh",
    epsilon=1e-6,
    causal=False,
    checkpoints=(TEXT_CARD,),
)
