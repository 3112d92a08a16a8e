"""CHRF as a whole."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import Classifier, known_mean, unit_length, widen
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.chrf import names, views
from chrf_jax.methods.chrf.center_bank import CenterBank, region_regularizer
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.pooling import MeanPooling, Pooling
from chrf_jax.methods.chrf.rfm import RegionFeatureMining
from chrf_jax.methods.chrf.settings import ChrfSwitches
from chrf_jax.methods.maps import Maps
from chrf_jax.methods.method import Method, Prediction, cross_entropy
from chrf_jax.methods.switches import Switches
from chrf_jax.settings.schema import Amount, Count, Share, Whole


class Level(NamedTuple):
    """Holds what a level computes, from its features to its logits."""

    features: Array  # [batch, H, W, C]
    masks: Array  # [batch, H, W, M]
    regions: Array  # [batch, M, C]
    fused: Array  # [batch, M, C]
    embedding: Array  # [batch, D]: what the classifier reads
    logits: Array  # [batch, classes]


class Chrf(Method):
    """CHRF has a trunk, and for each level a branch, a pooling, a fusion, a classifier and a bank.

    State: `batch_stats` and `center_bank`. `loss_terms` moves both.
    """

    regions: tuple[Count, ...] = ()
    """Each level has this many regions (the paper's M), from coarse to fine. Unless it is given, it
    follows from `model.finest_regions`."""

    # `ChrfSwitches` chooses these two.
    pooling: Callable[..., Pooling] = RegionFeatureMining
    fusion: Callable[..., nn.Module] | None = OrthogonalFusion

    fusion_weight: Amount = 0.4
    """The fusion adds this much of what the coarser level does not see (λ in Eq. 8)."""

    center_bank: bool = True
    """Each class keeps a center for each region, which regularises the regions (Eq. 9)."""

    bank_rate: Amount = 0.05
    """A step moves a class's centers toward its photos at this rate (β in Eq. 10)."""

    orthogonal_weights: tuple[Amount, ...] = ()
    """The term of Eq. 9 that keeps regions apart has these weights (σ), from coarse to fine. Unless
    they are given, they are those of the authors for a tree of this depth."""

    regularize_coarsest: bool = True
    """The coarsest level is regularised too. With false, the loss is Eq. 11 as it is printed."""

    branch_stages: Whole = 2
    """Each level has its own copy of this many of the backbone's last stages, or of a transformer's
    last blocks. With 0 and a frozen trunk, the trunk's output is cached."""

    logit_scale: Amount = 100.0
    """The regions, which have unit length, are multiplied by this before they are classified."""

    logit_scale_classes: Count = 1
    """A level with fewer classes than this multiplies `model.logit_scale` by the square root of its
    share of this number."""

    token_weight: Amount = 1.0
    """A transformer's class token joins the regions with this length, against their length of 1.
    A fit in closed form tries others too, and keeps the best out of fold."""

    classifier_bias: bool = False
    """The classifiers have a bias."""

    label_smoothing: Share = 0.0
    """The cross-entropy spreads this share of each label evenly over all classes."""

    train_views: bool = True
    """Training also learns from two attention views of each photo. One is cropped to a region, and
    the other has a region blanked out."""

    test_views: bool = True
    """A prediction averages the logits of the photo and of a crop to where the regions lie."""

    switches: ClassVar[type[Switches]] = ChrfSwitches
    when_cached: ClassVar[dict[str, Any]] = {"train_views": False, "test_views": False}
    training_state: ClassVar[tuple[str, ...]] = ("center_bank",)

    @property
    def trunk_stages(self) -> int:
        return self.backbone.stages_before(self.branch_stages)

    @property
    def main_output(self) -> str:
        if self.use_names:
            return names.OUTPUT
        return "two_views" if self.test_views else "one_view"

    def setup(self) -> None:
        counts = self.class_counts
        axis = self.axis_name
        given = ChrfSwitches(regions=self.regions, orthogonal_weights=self.orthogonal_weights)
        by_level = given.derived(len(counts))
        self.sigmas = by_level["orthogonal_weights"]
        self.branch = [self.stages(self.trunk_stages) for _ in counts]
        self.rfm = [self.pooling(regions=count, axis_name=axis) for count in by_level["regions"]]
        self.cof = [self.fusion(weight=self.fusion_weight) for _ in counts[1:] if self.fusion]
        self.token_norm = [BatchNorm(axis_name=axis) for _ in counts]
        self.classifier = [
            Classifier(classes, self.dtype, self.classifier_bias) for classes in counts
        ]
        self.bank = [CenterBank(classes, self.bank_rate, axis) for classes in counts]
        if self.use_names and self.backbone.text:
            self.names = names.NameVotes(self.ancestors, self.backbone.text.joint_width)

    def __call__(self, images: Array, train: bool = False) -> list[Level]:
        """Gives the levels from coarse to fine."""
        return self._levels(self.run_trunk(images, train), train)

    @nn.nowrap
    def _levels(self, shared: Array, train: bool) -> list[Level]:
        levels: list[Level] = []
        for index, (branch, classify) in enumerate(zip(self.branch, self.classifier, strict=True)):
            features, token = self.backbone.features(branch(shared, train))
            masks, regions = self.rfm[index](features, train)
            fused = regions
            if levels and self.cof:
                fused = self.cof[index - 1](regions, levels[-1].regions)
            embedding = self._embed(index, fused.reshape(len(fused), -1), token, train)
            if self.use_names:
                joint = self.names.standardized(self.backbone.joint_embedding(shared))
                length = jnp.sqrt(jnp.square(embedding).sum(1, keepdims=True))
                embedding = jnp.hstack([embedding, length * joint])
            levels.append(Level(features, masks, regions, fused, embedding, classify(embedding)))
        return levels

    @nn.nowrap
    def _embed(self, index: int, fused: Array, token: Array | None, train: bool) -> Array:
        """Gives what a level's classifier reads: the scaled regions, and any class token."""
        # With fewer classes, more of a batch pulls at each, and the steps would overshoot.
        share = min(self.class_counts[index] / self.logit_scale_classes, 1)
        scale = self.logit_scale * share**0.5
        if token is None:
            return scale * fused if self.rfm[index].mines_regions else fused
        token = self.token_weight * unit_length(self.token_norm[index](widen(token), train))
        return scale * jnp.hstack([unit_length(fused), token])

    def loss_terms(self, images: Array, labels: Array, key: Array) -> dict[str, Array]:
        """Gives the terms of Eq. 12, with the classification loss spread evenly over the views."""
        plain = self(images, True)
        logits = [level.logits for level in plain]
        if self.train_views and not self.is_initializing():
            masks = jax.lax.stop_gradient(plain[-1].masks)
            of_views = self(views.training_views(key, images, masks), True)
            logits = [
                views.by_image(len(images), whole.logits, viewed.logits)
                for whole, viewed in zip(plain, of_views, strict=True)
            ]

        terms = {}
        for index, (level, label) in enumerate(zip(plain, labels.T, strict=True)):
            if self.pooling is not MeanPooling and not self.is_initializing():
                empty = level.masks.max((1, 2, 3)) == 0
                self.sow("logged", f"empty_masks/{index}", empty.mean())
            views_per_image = len(logits[index]) // len(label)
            repeated = jnp.repeat(label, views_per_image)
            terms[f"cross_entropy/{index}"] = self.classification_loss(logits[index], repeated)
            if self.center_bank and (index > 0 or self.regularize_coarsest):  # Eq. 11
                centers = self.bank[index](level.fused, label)
                center, orthogonal = region_regularizer(level.fused, centers)
                terms[f"center/{index}"] = known_mean(center, label)
                terms[f"orthogonal/{index}"] = self.sigmas[index] * known_mean(orthogonal, label)
        return terms

    def classification_loss(self, logits: Array, labels: Array) -> Array:
        """Gives one level's cross-entropy (Eq. 1 and 2).

        `logits` is [batch, classes], and `labels` is [batch], with −1 where it is unknown.
        """
        return cross_entropy(logits, labels, self.label_smoothing)

    def predict(self, images: Array) -> Prediction:
        shared = self.run_trunk(images)
        plain = self._levels(shared, False)
        embedding = unit_length(plain[-1].embedding)
        if self.use_names:
            joint = self.backbone.joint_embedding(shared)
            return self.names([level.logits for level in plain], joint)._replace(
                embedding=embedding
            )
        log_probs = {"one_view": [nn.log_softmax(level.logits) for level in plain]}
        if self.test_views:
            second = self(views.second_view(images, plain[-1].masks))
            log_probs["two_views"] = [
                nn.log_softmax((whole.logits + cropped.logits) / 2)
                for whole, cropped in zip(plain, second, strict=True)
            ]
        paths = self.paths(log_probs[self.main_output])
        return Prediction(log_probs, paths, embedding, {})

    def maps(self, images: Array) -> Maps:
        levels = self(images)
        size = images.shape[1]
        heat = [
            pooling.heat(level.features, level.masks, _best_class_weights(classifier, level))
            for pooling, classifier, level in zip(self.rfm, self.classifier, levels, strict=True)
        ]
        crop = views.second_view_box(levels[-1].masks, size) / size if self.test_views else None
        regions = heat if self.rfm[-1].mines_regions else []
        return Maps([each.mean(-1) for each in heat], regions, crop, {})

    @nn.nowrap
    def smaller(self, share: float) -> dict[str, Any]:
        mines_regions = getattr(self.pooling, "mines_regions", True)
        if not mines_regions or share * max(self.regions, default=0) < 1:
            return {}
        fewer = [max(int(share * count), 1) for count in self.regions]
        return {"regions": ",".join(map(str, fewer))}


def _best_class_weights(bound: Classifier, level: Level) -> Array:
    """Gives the best class's weights [batch, M, C] on the regions, which start the embedding."""
    kernel = bound.variables["params"]["kernel"][: level.fused[0].size]
    return kernel.T[level.logits.argmax(1)].reshape(level.fused.shape)
