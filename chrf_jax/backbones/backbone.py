"""A backbone is a sequence of stages that can be cut anywhere."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones.renaming import Tensors
from chrf_jax.utils.errors import UserError

if TYPE_CHECKING:
    from chrf_jax.backbones.language import Text

IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_DEVIATION = 0.229, 0.224, 0.225


class Features(NamedTuple):
    grid: Array  # [batch, H, W, C]
    token: Array | None = None  # [batch, C]: a transformer's class token


class Checkpoint(NamedTuple):
    """Published weights: where they are, what input they expect, and what they call our layers.

    `rename` takes a tensor's published name to PyTorch's name for it in our layers, such as
    `bn1.running_mean`, or to None if it is not needed. `.` and `_` count as the same.
    """

    name: str  # on the Hugging Face hub, or a file; `{backbone}` stands for `model.backbone`
    rename: Callable[[str], str | None] = str
    mean: tuple[float, ...] = IMAGENET_MEAN  # of each colour, from 0 to 1
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    rearrange: Callable[[Tensors], Tensors] = dict  # splits or reshapes tensors, before `rename`


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(abc.ABC):
    """Describes the stages, and holds no weights. A subclass gives `strides` and `stage`."""

    dilate: bool = False  # the last stage keeps its resolution and dilates instead
    text: "Text | None" = None  # its text tower, if it knows language
    own_size: int = 0  # the side of the photos that its checkpoint is meant for, if that matters
    # Loading a checkpoint sets these two, and a `Trunk` the next two.
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    remat: bool = False
    axis_name: str | None = None

    @property
    @abc.abstractmethod
    def strides(self) -> tuple[int, ...]:
        """Says by how much each stage shrinks the grid."""

    @abc.abstractmethod
    def stage(self, index: int, x: Array, train: bool) -> Array:
        """Applies one stage. It makes its layers, each with a name that no other stage has."""

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        """Has a card for each way in which its weights are published. The first is the default."""
        return ()

    def features(self, output: Array) -> Features:
        """Unpacks what a stage gives."""
        return Features(output)

    def joint_embedding(self, output: Array) -> Array:
        """Unpacks the vector [batch, D] that is compared with texts, if there is a text tower."""
        raise NotImplementedError

    @property
    def gains_from_bfloat16_on_cpu(self) -> bool:
        return False

    def fitting_size(self, size: int) -> int:
        """Gives the nearest side of an image that it can take."""
        return size

    def first_centre(self, stride: int) -> float:
        """Gives how many pixels from the edge the first cell is centred, if the cells tile."""
        return stride / 2

    def stages_before(self, branch_stages: int) -> int:
        """Gives how many stages are left for the trunk, if the branches take the last ones."""
        stages = len(self.strides)
        if branch_stages >= stages:
            raise UserError(f"model.branch_stages must be below {stages} for this backbone.")
        return stages - branch_stages

    def stride(self, stop: int | None = None) -> int:
        """Gives by how much the stages before `stop` shrink the image together."""
        return math.prod(self.strides[:stop])

    def normalize(self, pixels: Array) -> Array:
        """Turns pixels [..., 3], from 0 to 255, into what the first stage takes."""
        return (pixels / 255 - jnp.array(self.mean)) / jnp.array(self.deviation)
