"""CLIP (Radford et al. 2021), as transformers and open_clip publish it. BioCLIP is one.

The joint embedding is a projection of the class token.
"""

import dataclasses

import numpy as np
from jax import Array

from chrf_jax.backbones.backbone import Checkpoint, Features
from chrf_jax.backbones.language import split_joint, with_joint
from chrf_jax.backbones.renaming import (
    BLOCK_NAMES,
    Tensors,
    changed,
    renaming,
    with_split_projections,
)
from chrf_jax.backbones.transformer import Vit, is_square
from chrf_jax.backbones.transformer_layers import LayerNorm, dense

MEAN = 0.48145466, 0.4578275, 0.40821073
DEVIATION = 0.26862954, 0.26130258, 0.27577711

# open_clip's names, and transformers' for the same tensors.
OPEN_CLIP_NAMES = {
    r"^visual\.proj$": "visual_projection.weight",
    r"^text_projection$": "text_projection.weight",
    r"^visual\.": "vision_model.",
    r"^(transformer|token_embedding|positional_embedding|ln_final)": r"text_model.\1",
    r"transformer\.resblocks": "encoder.layers",
    r"ln_(\d)": r"layer_norm\1",
    r"\.attn\.": ".self_attn.",
    "c_fc": "fc1",
    "c_proj": "fc2",
    "conv1": "embeddings.patch_embedding",
    "class_embedding": "embeddings.class_embedding",
    "positional_embedding": "embeddings.position_embedding.weight",
    "ln_pre": "pre_layrnorm",
    "ln_post": "post_layernorm",
    "ln_final": "final_layer_norm",
}
SHARED_NAMES = BLOCK_NAMES | {
    "position_embedding.weight": "position_embeddings",
    "^(visual|text)_projection": "projection",
    "post_layernorm|final_layer_norm": "layernorm",
}
PHOTO_NAMES = SHARED_NAMES | {
    r"^vision_model\.": "",
    r"patch_embedding\.": "patch_embeddings.projection.",
    "class_embedding": "cls_token",
    "pre_layrnorm": "pre_layernorm",
}
TEXT_NAMES = SHARED_NAMES | {r"^text_model\.(embeddings\.)?": ""}


def _rearranged(published: Tensors) -> Tensors:
    tensors = dict(published)
    if "visual.proj" in tensors:
        tensors = changed(tensors, {r"(visual\.proj|text_projection)": np.transpose})
        as_in_transformers = renaming(OPEN_CLIP_NAMES)
        tensors = {as_in_transformers(name) or name: value for name, value in tensors.items()}
    kernel = tensors.get("vision_model.embeddings.patch_embedding.weight", ())
    tensors["vision_model.embeddings.patch_embedding.bias"] = np.zeros(len(kernel))  # it has none
    changes = {
        "class_embedding": lambda token: token[None, None],
        "position_embedding.weight": lambda table: table[None],
    }
    return changed(with_split_projections(tensors), changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clip(Vit):
    joint_width: int
    activation: str = "quick_gelu"
    epsilon: float = 1e-5
    mean: tuple[float, ...] = MEAN
    deviation: tuple[float, ...] = DEVIATION

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        rename = renaming(PHOTO_NAMES, only="vision_model|visual_", without=".*position_ids")
        return (Checkpoint("", rename, MEAN, DEVIATION, _rearranged),)

    def embed(self, images: Array) -> Array:
        return LayerNorm(self.epsilon, name="pre_layernorm")(super().embed(images))

    def finish(self, tokens: Array) -> Array:
        tokens = super().finish(tokens)
        joint = dense("projection", tokens[:, 0], self.joint_width, use_bias=False)
        return with_joint(tokens, joint)

    def features(self, output: Array) -> Features:
        if is_square(output.shape[1] - 1):  # only the last stage adds the joint embedding
            return super().features(output)
        return super().features(split_joint(output, self.joint_width)[0])

    def joint_embedding(self, output: Array) -> Array:
        return split_joint(output, self.joint_width)[1]


TEXT_CARD = Checkpoint(
    "", renaming(TEXT_NAMES, only="text_", without="position_ids"), rearrange=_rearranged
)
