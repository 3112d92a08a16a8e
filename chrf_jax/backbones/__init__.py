"""Backbones by name."""

from chrf_jax.backbones.dinov2 import Dinov2
from chrf_jax.backbones.resnet import ResNet
from chrf_jax.backbones.stages import Backbone, Stages
from chrf_jax.backbones.vgg import Vgg

BACKBONES: dict[str, Backbone] = {
    "resnet10_narrow": ResNet(blocks=(1, 1, 1, 1), stem=16, width=16),
    "resnet18": ResNet(blocks=(2, 2, 2, 2)),
    "resnet34": ResNet(blocks=(3, 4, 6, 3)),
    "resnet50": ResNet(blocks=(3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet(blocks=(3, 4, 23, 3), bottleneck=True),
    "vgg16": Vgg(),
    "dinov2-small": Dinov2(width=384, depth=12, heads=6),
    "dinov2-base": Dinov2(width=768, depth=12, heads=12),
    "dinov2-large": Dinov2(width=1024, depth=24, heads=16),
    "dinov2-giant": Dinov2(width=1536, depth=40, heads=24, gated=True),
}

__all__ = ["BACKBONES", "Backbone", "Stages"]
