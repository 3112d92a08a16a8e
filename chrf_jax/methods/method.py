"""`Method` is all that training, evaluation and the commands know of a network."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones.backbone import Backbone
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.layers.basic import known_mean, maximum, unit_length, widen
from chrf_jax.methods.maps import Maps, grad_cam_from_gradients
from chrf_jax.methods.prediction import Prediction
from chrf_jax.methods.switches import Switches

Variables = dict[str, Any]


class Method(nn.Module):
    """A method is a network above a backbone. It has three duties:

    1. `loss_terms` gives the loss that training minimises.
    2. `predict` gives the scores from which answers are made.
    3. `maps` gives the heat maps that `chrf explain` draws.

    The default of each is built on `logits`, so a plain classifier defines only that.

    Images are [batch, size, size, 3], normalised by the backbone. Labels are [batch, levels],
    coarse to fine, and −1 where unknown. Submodules named `branch_N` are stages of the backbone,
    and start from its pretrained weights, as the trunk does. A subclass's fields that are numbers,
    text, truth values or tuples of numbers are its `model` settings.
    """

    backbone: Backbone
    ancestors: tuple[tuple[int, ...], ...]  # [level][finest class]: its class at that level
    dtype: str = "float32"
    remat: bool = False
    freeze_trunk: bool = True  # its weights and its statistics
    after_trunk: bool = False  # the trunk's output is given in place of images
    axis_name: str | None = None  # of the batch, under `pmap` or `shard_map`
    use_names: bool = False  # set only for CHRF's fit in closed form

    # The duties, and the network that their defaults use.

    def loss_terms(self, images: Array, labels: Array, key: Array) -> dict[str, Array]:
        """Gives the named scalars whose sum is the loss: by default, each level's cross-entropy.

        A term named `NAME/N` is logged under the name of level N. `key` is new at each step.
        """
        terms = {}
        for level, (logits, label) in enumerate(zip(self(images, True), labels.T, strict=True)):
            terms[f"cross_entropy/{level}"] = cross_entropy(logits, label)
        return terms

    def predict(self, images: Array) -> Prediction:
        """Scores the classes of each level, and the paths through the tree.

        It must treat each image by itself, and change no state. By default, a level's scores are
        the softmax of its logits, and the embedding is the mean of the trunk's features.
        """
        shared = self.run_trunk(images)
        log_probs = [nn.log_softmax(widen(logits)) for logits in self.logits(shared, False)]
        embedding = unit_length(widen(self.backbone.features(shared).grid).mean((1, 2)))
        return Prediction({self.main_output: log_probs}, self.paths(log_probs), embedding, {})

    def maps(self, images: Array) -> Maps:
        """Shows where each level looks: by default, Grad-CAM on the trunk for its best class."""
        shared = widen(self.run_trunk(images))
        unbound = self.clone(parent=None)

        def best_logit(trunk_output: Array, level: int) -> Array:
            logits: Any = unbound.apply(self.variables, trunk_output, False, method="logits")
            return maximum(logits[level]).sum()

        grid = self.backbone.features(shared).grid
        heat = []
        for level in range(len(self.ancestors)):
            gradients = jax.grad(best_logit)(shared, level)
            heat.append(grad_cam_from_gradients(self.backbone.features(gradients).grid, grid))
        return Maps(heat, regions=[], crop=None, nodes={})

    def logits(self, shared: Array, train: bool) -> list[Array]:
        """Turns the trunk's output, which all levels share, into each level's [batch, classes]."""
        raise NotImplementedError(f"{type(self).__name__} must define logits.")

    def __call__(self, images: Array, train: bool = False) -> Any:
        return self.logits(self.run_trunk(images, train), train)

    # Facts about the method, which most subclasses leave as they are.

    switches: ClassVar[type[Switches]] = Switches  # its settings that are not fields
    when_cached: ClassVar[dict[str, Any]] = {}  # settings that a cached trunk overrides
    training_state: ClassVar[tuple[str, ...]] = ()  # collections that an export leaves out

    @property
    def trunk_stages(self) -> int:
        """The trunk has this many of the backbone's stages: by default, all of them."""
        return len(self.backbone.strides)

    @property
    def main_output(self) -> str:
        """This key of a prediction's `log_probs` is the method's answer."""
        return "levels"

    @nn.nowrap
    def smaller(self, share: float) -> dict[str, Any]:
        """Suggests any settings that shrink the classifiers to `share` of their memory."""
        return {}

    # Helpers for subclasses and callers.

    @property
    def class_counts(self) -> list[int]:
        return [max(level) + 1 for level in self.ancestors]

    @nn.compact
    def run_trunk(self, images: Array, train: bool = False) -> Array:
        """Gives the trunk's output. No gradient flows into a frozen trunk."""
        x = images.astype(self.dtype)
        if not self.after_trunk:
            trunk = self.stages(0, self.trunk_stages, name="trunk")
            x = trunk(x, train and not self.freeze_trunk)
        return jax.lax.stop_gradient(x) if self.freeze_trunk else x

    @nn.nowrap
    def stages(self, start: int, stop: int | None = None, **place: Any) -> Trunk:
        """Makes a module of some of the backbone's stages. `place` can have Flax's `name`."""
        return Trunk(self.backbone, start, stop, self.remat, self.axis_name, **place)

    @nn.nowrap
    def paths(self, log_probs: list[Array]) -> Array:
        """Scores each path through the tree by the product of its classes' probabilities."""
        levels = zip(log_probs, self.ancestors, strict=True)
        return nn.log_softmax(sum(level[:, jnp.array(ancestors)] for level, ancestors in levels))

    @nn.nowrap
    def prepare(self, inputs: Array) -> Array:
        """Turns what the pipeline gives, pixels or the trunk's cached output, into `images`."""
        return inputs if self.after_trunk else self.backbone.normalize(inputs)

    @nn.nowrap
    def initial_variables(self, key: Array) -> Variables:
        """Draws every variable that training needs, by tracing the loss on one small image."""
        size = 2 * self.backbone.stride()  # leaves room for a pooling
        images = jnp.zeros((1, size, size, 3))
        labels = jnp.zeros((1, len(self.ancestors)), jnp.int32)
        return dict(self.init(key, images, labels, key, method="loss_terms"))


def _initial_variables(method: Method, key: Array) -> Variables:
    return method.initial_variables(key)


# Jitted here, so that all who ask for its shapes or values share one trace.
initial = jax.jit(_initial_variables, static_argnums=0)


def shapes(method: Method) -> Variables:
    """Gives the shapes and types of the variables, without computing them."""
    return initial.eval_shape(method, jax.eval_shape(jax.random.key, 0))


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0.0) -> Array:
    """Gives the mean over the batch, to which an image whose label is −1 adds nothing."""
    import optax  # slow to import, and predicting does without it

    truth = optax.smooth_labels(nn.one_hot(labels, logits.shape[1]), smoothing)
    return known_mean(optax.softmax_cross_entropy(widen(logits), truth), labels)
