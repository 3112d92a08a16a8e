"""ConvNeXt (Liu et al. 2022): the stem, then stages 1 to 4.

The last stage ends with the final LayerNorm at each position. The authors apply it after pooling.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from chrf_jax.backbones.backbone import Backbone, Checkpoint
from chrf_jax.backbones.renaming import renaming
from chrf_jax.backbones.transformer_layers import LayerNorm, feed_forward
from chrf_jax.layers import convolution
from chrf_jax.layers.basic import repeated

EPSILON = 1e-6
WINDOW = 7
SIZES = {
    "tiny": ((3, 3, 9, 3), (96, 192, 384, 768)),
    "small": ((3, 3, 27, 3), (96, 192, 384, 768)),
    "base": ((3, 3, 27, 3), (128, 256, 512, 1024)),
    "large": ((3, 3, 27, 3), (192, 384, 768, 1536)),
    "xlarge": ((3, 3, 27, 3), (256, 512, 1024, 2048)),
}

_from_timm = renaming({r"^head\.norm": "layernorm"}, without=r"head\.")
_from_transformers = renaming(
    {
        r"^convnext\.": "",
        r"^encoder\.": "",
        "embeddings.patch_embeddings": "stem.0",
        "embeddings.layernorm": "stem.1",
        "downsampling_layer": "downsample",
        r"\.layers\.": ".blocks.",
        "dwconv": "conv_dw",
        r"\.layernorm": ".norm",
        "pwconv": "mlp.fc",
        "layer_scale_parameter": "gamma",
    },
    without=r"classifier\.",
)


class Depthwise(nn.Module):
    """Convolves each channel by itself."""

    dilation: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channels = x.shape
        shape = WINDOW, WINDOW, 1, channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, channels).astype(x.dtype)
        padding = [(self.dilation * (WINDOW // 2),) * 2] * 2
        if jax.default_backend() != "cpu" or convolution.plain.value:
            dilations, layouts = (self.dilation,) * 2, ("NHWC", "HWIO", "NHWC")
            return bias + jax.lax.conv_general_dilated(
                x, kernel, (1, 1), padding, None, dilations, layouts, channels
            )
        # On a CPU, XLA's own takes several times as long as the rest of the network.
        padded = jnp.pad(x, [(0, 0), *padding, (0, 0)])
        y = bias
        for row, column in np.ndindex(WINDOW, WINDOW):
            top, left = self.dilation * row, self.dilation * column
            y += kernel[row, column] * padded[:, top : top + height, left : left + width]
        return y


class Block(nn.Module):
    """A block mixes positions by a depthwise convolution, and then channels by a perceptron."""

    dilation: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width = x.shape[-1]
        y = Depthwise(self.dilation, name="conv_dw")(x)
        y = feed_forward(LayerNorm(EPSILON, name="norm")(y), 4 * width, "gelu")
        gamma = self.param("gamma", nn.initializers.constant(1e-6), width)
        return x + gamma.astype(x.dtype) * y


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNext(Backbone):
    blocks: tuple[int, ...]
    widths: tuple[int, ...]

    @property
    def strides(self) -> tuple[int, ...]:
        return 4, 1, 2, 2, 1 if self.dilate else 2

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return (
            Checkpoint("timm/{backbone}.fb_in22k", _from_timm),
            Checkpoint("", _from_transformers),
        )

    def fitting_size(self, size: int) -> int:
        return 32 * round(size / 32)

    def stage(self, index: int, x: Array, train: bool) -> Array:
        if index == 0:
            x = nn.Conv(self.widths[0], (4, 4), 4, "VALID", dtype=x.dtype, name="stem_0")(x)
            return LayerNorm(EPSILON, name="stem_1")(x)
        name, stride = f"stages_{index - 1}", self.strides[index]
        is_dilated = self.dilate and index == 4
        if index > 1:
            x = LayerNorm(EPSILON, name=f"{name}_downsample_0")(x)
            x = nn.Conv(
                self.widths[index - 1],
                (2, 2),
                stride,
                padding=[(0, int(is_dilated))] * 2,
                dtype=x.dtype,
                name=f"{name}_downsample_1",
            )(x)
        for number in range(self.blocks[index - 1]):
            block = repeated(Block, self.remat)(1 + is_dilated, name=f"{name}_blocks_{number}")
            x = block(x, False)
        return LayerNorm(EPSILON, name="layernorm")(x) if index == 4 else x
