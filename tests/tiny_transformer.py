"""The backbone of reference/tiny_dinov2.safetensors, as a user's own file."""

import dataclasses

from chrf_jax.backbones.transformer import Dinov2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tiny(Dinov2):
    width: int = 16
    depth: int = 2
    heads: int = 2
    patch: int = 4
    trained_side: int = 5
