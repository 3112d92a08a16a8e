"""What backbones that know language share: a text tower, and a joint embedding of photo and text.

A stage gives one array. So the photo's joint embedding travels as extra rows after the tokens.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones.backbone import Checkpoint
from chrf_jax.backbones.transformer_layers import Block, LayerNorm, dense, small_normal
from chrf_jax.layers.basic import repeated, unit_length, widen


@dataclasses.dataclass(frozen=True, kw_only=True)
class Text:
    """Describes a text tower, and holds no weights."""

    width: int
    depth: int
    heads: int
    hidden: int
    length: int  # in tokens
    joint_width: int
    activation: str
    epsilon: float
    causal: bool  # as CLIP's, which reads a text's last token. SigLIP's reads the last padding.
    checkpoints: tuple[Checkpoint, ...]  # each calls the table of tokens `token_embedding.weight`


class TextTower(nn.Module):
    """The caller looks the tokens up, so that their large table need not be loaded."""

    text: Text

    @nn.compact
    def __call__(self, tokens: Array, ends: Array) -> Array:
        """tokens: [batch, length, C]. ends: [batch], the place of each text's last token.

        Gives the joint embeddings [batch, D], with unit length.
        """
        text = self.text
        positions = self.param("position_embeddings", small_normal, (1, text.length, text.width))
        x = tokens + positions[:, : tokens.shape[1]].astype(tokens.dtype)
        for index in range(text.depth):
            x = repeated(Block, False)(
                heads=text.heads,
                hidden=text.hidden,
                activation=text.activation,
                epsilon=text.epsilon,
                causal=text.causal,
                name=f"encoder_layer_{index}",
            )(x, False)
        last = x[jnp.arange(len(x)), ends] if text.causal else x[:, -1]
        last = LayerNorm(text.epsilon, name="layernorm")(last)
        return unit_length(widen(dense("projection", last, text.joint_width, not text.causal)))


def with_joint(tokens: Array, joint: Array) -> Array:
    """Appends a vector [batch, D] to tokens [batch, count, C], in as many rows as it needs."""
    width = tokens.shape[-1]
    padded = jnp.pad(joint, [(0, 0), (0, -joint.shape[1] % width)])
    return jnp.concatenate([tokens, padded.reshape(len(joint), -1, width)], 1)


def split_joint(output: Array, joint_width: int) -> tuple[Array, Array]:
    """Undoes `with_joint`."""
    rows = -(-joint_width // output.shape[-1])
    return output[:, :-rows], output[:, -rows:].reshape(len(output), -1)[:, :joint_width]
