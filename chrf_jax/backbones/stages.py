"""A backbone is a sequence of stages that can be cut anywhere."""

import abc
import dataclasses
import math
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Features(NamedTuple):
    grid: Array  # [batch, H, W, C]
    token: Array | None = None  # [batch, C]: a transformer's class token


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(abc.ABC):
    """Describes the stages. Layers take their names in the published files, with `_` for `.`."""

    dilate: bool = False  # the last stage keeps its resolution and dilates instead

    mean: ClassVar = (0.485, 0.456, 0.406)
    deviation: ClassVar = (0.229, 0.224, 0.225)
    unused_prefixes: ClassVar[tuple[str, ...]]  # published weights that no method needs

    @property
    @abc.abstractmethod
    def strides(self) -> tuple[int, ...]:
        """By how much each stage shrinks the grid."""

    @abc.abstractmethod
    def stage(self, index: int, x: Array, train: bool, remat: bool) -> Array:
        """Applies one stage, making its layers in the module that calls."""

    def features(self, output: Array) -> Features:
        """Unpacks what a stage gives."""
        return Features(output)

    def stride(self, stop: int | None = None) -> int:
        return math.prod(self.strides[:stop])

    def normalize(self, images: Array) -> Array:
        return (images / 255 - jnp.array(self.mean)) / jnp.array(self.deviation)


class Stages(nn.Module):
    """The stages `start` to `stop` of a backbone, counted as in a slice."""

    backbone: Backbone
    start: int = 0
    stop: int | None = None
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for index in range(len(self.backbone.strides))[self.start : self.stop]:
            x = self.backbone.stage(index, x, train, self.remat)
        return x
