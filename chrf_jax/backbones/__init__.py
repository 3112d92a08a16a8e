"""Backbones by name: one of `BACKBONES`, `hf:OWNER/NAME`, or two of those joined by `+`."""

import json

from chrf_jax.backbones import convnext, published_configs, siglip
from chrf_jax.backbones.backbone import Backbone
from chrf_jax.backbones.pair import Pair
from chrf_jax.backbones.resnet import ResNet
from chrf_jax.backbones.transformer import Dinov2, Dinov2WithRegisters, Vit
from chrf_jax.backbones.vgg import Vgg
from chrf_jax.utils.errors import UserError, some

HUB = "hf:"
SIGLIP_BASE = siglip.Siglip(width=768, depth=12, heads=12, text=siglip.BASE_TEXT, own_size=224)
BACKBONES: dict[str, Backbone] = {
    "resnet10_narrow": ResNet(blocks=(1, 1, 1, 1), stem=16, width=16),
    "resnet18": ResNet(blocks=(2, 2, 2, 2)),
    "resnet34": ResNet(blocks=(3, 4, 6, 3)),
    "resnet50": ResNet(blocks=(3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet(blocks=(3, 4, 23, 3), bottleneck=True),
    "vgg16": Vgg(),
    "convnext_tiny": convnext.ConvNext(blocks=(3, 3, 9, 3), widths=(96, 192, 384, 768)),
    "vit-base": Vit(width=768, depth=12, heads=12),
    "dinov2-small": Dinov2(width=384, depth=12, heads=6),
    "dinov2-base": Dinov2(width=768, depth=12, heads=12),
    "dinov2-large": Dinov2(width=1024, depth=24, heads=16),
    "dinov2-giant": Dinov2(width=1536, depth=40, heads=24, gated=True),
    "dinov2-with-registers-small": Dinov2WithRegisters(width=384, depth=12, heads=6),
    "siglip-base": SIGLIP_BASE,
    "siglip2-base": SIGLIP_BASE,
}


def parts(name: str) -> list[str]:
    """Gives the one or two names in a backbone's name, or in that of its weights."""
    return name.split("+")


def fetch_configs(name: str) -> str:
    """Gives the published configs of a name's `hf:` parts as JSON, for a run to store."""
    if HUB not in name:
        return ""
    configs = [
        published_configs.fetch(part.removeprefix(HUB)) if part.startswith(HUB) else None
        for part in parts(name)
    ]
    return json.dumps(configs, sort_keys=True)


def find(backbone: Backbone | str, configs: str = "") -> Backbone:
    """`configs` is what `fetch_configs` gave. With it, the hub is not needed."""
    if isinstance(backbone, Backbone):
        return backbone
    names = parts(backbone)
    stored = json.loads(configs or fetch_configs(backbone) or "null") or [None] * len(names)
    first, *others = map(_one, names, stored)
    if not others:
        return first
    if not isinstance(first, Vit) or len(others) > 1 or not others[0].text:
        raise UserError(
            f"model.backbone is '{backbone}', but a + must join a transformer and a backbone that "
            "knows language, as in dinov2-base+siglip2-base."
        )
    return Pair.of(first, others[0])


def _one(name: str, config: published_configs.Config | None) -> Backbone:
    if config:
        return published_configs.build(config, name.removeprefix(HUB))
    if name not in BACKBONES:
        raise UserError(
            f"model.backbone is '{name}', not one of {some(BACKBONES, 20)}, hf:OWNER/NAME or "
            "FILE.py:CLASS."
        )
    return BACKBONES[name]


def published_weights(name: str, backbone: Backbone) -> list[str]:
    """Gives the hub names of a backbone's known weights, the usual ones first."""
    if isinstance(backbone, Pair):
        both = map(published_weights, parts(name), [backbone.for_regions, backbone.for_names])
        return ["+".join(known[0] for known in both)]
    if name.startswith(HUB):
        return [name.removeprefix(HUB)]
    return [card.name.replace("{backbone}", name) for card in backbone.checkpoints if card.name]
