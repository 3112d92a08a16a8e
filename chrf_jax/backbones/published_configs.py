"""Builds a backbone from the config that a checkpoint was published with, for `hf:OWNER/NAME`.

A config leaves out what its library has as a default, so those defaults stand here.
"""

import dataclasses
import functools
from typing import Any

from chrf_jax.backbones import clip, convnext, hub, siglip
from chrf_jax.backbones.backbone import Backbone
from chrf_jax.backbones.language import Text
from chrf_jax.backbones.transformer import Dinov2, Dinov2WithRegisters, Vit
from chrf_jax.backbones.transformer_layers import ACTIVATIONS
from chrf_jax.utils.errors import UserError

Config = dict[str, Any]

FAMILIES = (
    "SigLIP, SigLIP 2, CLIP, DINOv2 and ViT from transformers, CLIP from open_clip, and ConvNeXt"
)
# open_clip has many variants of CLIP. These are the keys of the plain one.
OPEN_CLIP_KEYS = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
OPEN_CLIP_KEYS |= {"context_length", "vocab_size", "heads", "patch_dropout"}


@functools.cache
def fetch(source: str) -> Config:
    """Gives all that `build` needs, without a classifier's labels or its author's paths."""
    config = hub.read_json(source, "config.json") or {}
    if not config.keys() & {"model_type", "architecture"}:
        config = hub.read_json(source, "open_clip_config.json") or config
    if not config:
        raise UserError(f"{source} has no config.json or open_clip_config.json.")
    return _public(config) | {"stated_size": _stated_size(source, config)}


def _public(config: Config) -> Config:
    kept = {key: value for key, value in config.items() if "label" not in key and key[0] != "_"}
    return {key: _public(x) if isinstance(x, dict) else x for key, x in kept.items()}


def _stated_size(source: str, config: Config) -> int:
    """Gives the side of the square that the checkpoint's preprocessing makes, or else 0."""
    if "model_cfg" in config:  # open_clip's, whose network has its size
        return 0
    if "pretrained_cfg" in config:
        return config["pretrained_cfg"].get("input_size", [0])[-1]
    stated = hub.read_json(source, "preprocessor_config.json") or {}
    size = stated.get("crop_size") or stated.get("size") or 0
    return size.get("height") or size.get("shortest_edge", 0) if isinstance(size, dict) else size


def build(config: Config, source: str) -> Backbone:
    kind = config.get("model_type") or config.get("architecture", "open_clip")
    try:
        backbone = _of_kind(kind, config)
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"Cannot build {source}, which is {kind} of a kind that this package lacks.\n"
            f"It builds {FAMILIES}."
        ) from None
    size = backbone.own_size or config["stated_size"]
    return dataclasses.replace(backbone, own_size=size)


def _of_kind(kind: str, config: Config) -> Backbone:
    if kind.startswith("convnext_"):  # timm's
        blocks, widths = convnext.SIZES[kind.removeprefix("convnext_")]
        return convnext.ConvNext(blocks=blocks, widths=widths)
    builders = {
        "vit": _vit,
        "dinov2": _dinov2,
        "dinov2_with_registers": _dinov2,
        "siglip": _siglip,
        "siglip2": _siglip,
        "clip": _clip,
        "open_clip": _open_clip,
        "convnext": _convnext,
    }
    return builders[kind](config)


def _blocks(config: Config, activation: str, epsilon: float, width: int = 768) -> dict[str, Any]:
    """Gives the fields that every transformer has. The arguments are its family's defaults."""
    activation = config.get("hidden_act", activation)
    if activation not in ACTIVATIONS:
        raise ValueError(activation)
    return {
        "width": config.get("hidden_size", width),
        "depth": config.get("num_hidden_layers", 12),
        "heads": config.get("num_attention_heads", width // 64),
        "hidden": config.get("intermediate_size", 4 * width),
        "activation": activation,
        "epsilon": config.get("layer_norm_eps", epsilon),
    }


def _patches(config: Config, patch: int) -> dict[str, Any]:
    patch = config.get("patch_size", patch)
    return {"patch": patch, "trained_side": config.get("image_size", 224) // patch}


def _vit(config: Config) -> Backbone:
    return Vit(**_blocks(config, "gelu", 1e-12), **_patches(config, 16))


def _dinov2(config: Config) -> Backbone:
    fields = _blocks(config, "gelu", 1e-6) | _patches(config, 14)
    fields["gated"] = config.get("use_swiglu_ffn", False)
    hidden = int(fields["width"] * config.get("mlp_ratio", 4))
    fields["hidden"] = (2 * hidden // 3 + 7) // 8 * 8 if fields["gated"] else hidden
    if config["model_type"] == "dinov2":
        return Dinov2(**fields)
    return Dinov2WithRegisters(**fields, registers=config.get("num_register_tokens", 4))


def _siglip(config: Config) -> Backbone:
    photo, words = config.get("vision_config", {}), config.get("text_config", {})
    text_fields = _blocks(words, "gelu_pytorch_tanh", 1e-6)
    text = dataclasses.replace(
        siglip.BASE_TEXT,
        **text_fields,
        length=words.get("max_position_embeddings", 64),
        joint_width=words.get("projection_size") or text_fields["width"],
    )
    fields = _blocks(photo, "gelu_pytorch_tanh", 1e-6) | _patches(photo, 16)
    if config["model_type"] == "siglip2":  # NaFlex, which here sees squares too
        fields["trained_side"] = round(photo.get("num_patches", 256) ** 0.5)
        fields["antialiased"] = "bilinear"
    return siglip.Siglip(**fields, text=text, own_size=fields["patch"] * fields["trained_side"])


def _clip(config: Config) -> Backbone:
    photo, words = config.get("vision_config", {}), config.get("text_config", {})
    joint_width = config.get("projection_dim", 512)
    text = Text(
        **_blocks(words, "quick_gelu", 1e-5, width=512),
        length=words.get("max_position_embeddings", 77),
        joint_width=joint_width,
        causal=True,
        checkpoints=(clip.TEXT_CARD,),
    )
    fields = _blocks(photo, "quick_gelu", 1e-5) | _patches(photo, 32)
    size = fields["patch"] * fields["trained_side"]
    return clip.Clip(**fields, joint_width=joint_width, text=text, own_size=size)


def _open_clip(config: Config) -> Backbone:
    """Says the same in transformers' words."""
    model = config["model_cfg"]

    def tower(given: Config, width: int) -> Config:
        if given.keys() - OPEN_CLIP_KEYS or not isinstance(given.get("layers", 12), int):
            raise ValueError(given)
        width = given.get("width", width)
        return given | {
            "hidden_size": width,
            "num_hidden_layers": given.get("layers", 12),
            "num_attention_heads": given.get("heads", width // given.get("head_width", 64)),
            "intermediate_size": int(width * given.get("mlp_ratio", 4)),
            "hidden_act": "quick_gelu" if model.get("quick_gelu") else "gelu",
            "max_position_embeddings": given.get("context_length", 77),
        }

    photo = {"patch_size": 16} | tower(model["vision_cfg"], 768)
    words = tower({"heads": 8} | model["text_cfg"], 512)
    return _clip(
        {"vision_config": photo, "text_config": words, "projection_dim": model["embed_dim"]}
    )


def _convnext(config: Config) -> Backbone:
    blocks, widths = convnext.SIZES["tiny"]
    return convnext.ConvNext(
        blocks=tuple(config.get("depths", blocks)), widths=tuple(config.get("hidden_sizes", widths))
    )
