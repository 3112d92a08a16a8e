"""ResNet v1.5 (He et al. 2016): the stem, then stages 1 to 4."""

import dataclasses

import flax.linen as nn
from jax import Array

from chrf_jax.backbones.stages import Backbone
from chrf_jax.layers.basic import Conv, repeated
from chrf_jax.layers.batch_norm import BatchNorm


class Block(nn.Module):
    width: int
    stride: int
    dilation: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        # (features, size, stride) of each convolution
        if self.bottleneck:
            plan = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            plan = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, (features, size, stride) in enumerate(plan, 1):
            y = Conv(features, size, stride, self.dilation, name=f"conv{number}")(y)
            y = BatchNorm(name=f"bn{number}")(y, train)
            y = nn.relu(y) if number < len(plan) else y
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample_0")(x)
            x = BatchNorm(name="downsample_1")(x, train)
        return nn.relu(x + y)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet(Backbone):
    blocks: tuple[int, int, int, int]
    bottleneck: bool = False
    stem: int = 64
    width: int = 64

    unused_prefixes = ("fc.",)

    @property
    def strides(self) -> tuple[int, ...]:
        return 4, 1, 2, 2, 1 if self.dilate else 2

    def stage(self, index: int, x: Array, train: bool, remat: bool) -> Array:
        if index == 0:
            x = nn.relu(BatchNorm(name="bn1")(Conv(self.stem, 7, 2, name="conv1")(x), train))
            return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in range(self.blocks[index - 1]):
            x = repeated(Block, remat)(
                width=self.width * 2 ** (index - 1),
                stride=self.strides[index] if block == 0 else 1,
                dilation=2 if self.dilate and index == 4 else 1,
                bottleneck=self.bottleneck,
                name=f"layer{index}_{block}",
            )(x, train)
        return x
