"""CHRF as a whole, and the rungs of its ladder as settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from chrf_jax.backbones import Stages
from chrf_jax.layers.basic import Classifier, known_mean, unit_length, widen
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.chrf import views
from chrf_jax.methods.chrf.center_bank import CenterBank, region_regularizer
from chrf_jax.methods.chrf.clusters import ClusteredRegions
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.rfm import RegionFeatureMining
from chrf_jax.methods.method import Maps, Method, Prediction, grad_cam


class Level(NamedTuple):
    """One level's taps. Without RFM there are no masks and regions."""

    features: Array  # [batch, H, W, C]
    embedding: Array  # [batch, D]: what the classifier reads
    logits: Array  # [batch, classes]
    masks: Array | None = None  # [batch, H, W, M]
    regions: Array | None = None  # [batch, M, C]
    fused: Array | None = None  # [batch, M, C]


class Chrf(Method):
    regions: tuple[int, ...] = ()  # M a level; empty for the baselines, which average instead
    fusion: Callable[..., nn.Module] | None = OrthogonalFusion
    fusion_weight: float = 0.4  # λ
    center_bank: bool = True
    bank_rate: float = 0.05  # β
    orthogonal_weights: tuple[float, ...] = ()  # σ a level
    regularize_coarsest: bool = True
    logit_scale: float = 100.0
    logit_scale_classes: int = 1  # a level with fewer gets a smaller scale
    train_views: bool = True
    test_views: bool = True
    branch_stages: int = 2
    cluster_regions: bool = False
    token_weight: float = 1.0
    label_smoothing: float = 0.0

    @property
    def trunk_stages(self) -> int:
        return len(self.backbone.strides) - self.branch_stages

    def setup(self) -> None:
        counts = self.class_counts
        mining = ClusteredRegions if self.cluster_regions else RegionFeatureMining
        self.trunk = Stages(self.backbone, stop=self.trunk_stages, remat=self.remat)
        self.branch = [Stages(self.backbone, self.trunk_stages, remat=self.remat) for _ in counts]
        self.rfm = [mining(regions) for regions in self.regions]
        self.cof = [self.fusion(weight=self.fusion_weight) for _ in counts[1:] if self.fusion]
        self.token_norm = [BatchNorm() for _ in counts]
        self.classifier = [Classifier(classes, self.dtype) for classes in counts]
        self.bank = [CenterBank(classes, self.bank_rate) for classes in counts]

    def __call__(
        self, images: Array, train: bool = False, freeze_trunk: bool = True
    ) -> list[Level]:
        """images: normalised. Gives the levels from coarse to fine."""
        shared = images.astype(self.dtype)
        if not self.after_trunk:
            shared = self.trunk(shared, train and not freeze_trunk)
        levels: list[Level] = []
        for index, (branch, classify) in enumerate(zip(self.branch, self.classifier, strict=True)):
            features, token = self.backbone.features(branch(shared, train))
            masks = regions = fused = None
            scale = self._scale(classify.classes)
            if self.regions:
                masks, regions = self.rfm[index](features, train)
                fused = regions
                if levels and self.cof:
                    fused = self.cof[index - 1](regions, levels[-1].regions)
                embedding = scale * fused.reshape(len(fused), -1)
            else:
                embedding = widen(features).mean((1, 2))
            if token is not None:
                token = self.token_weight * unit_length(self.token_norm[index](widen(token), train))
                embedding = scale * jnp.hstack([unit_length(embedding), token])
            levels.append(Level(features, embedding, classify(embedding), masks, regions, fused))
        return levels

    @nn.nowrap
    def _scale(self, classes: int) -> float:
        """With fewer classes, more of a batch pulls at each, and the steps would overshoot."""
        return self.logit_scale * min(classes / self.logit_scale_classes, 1) ** 0.5

    def loss_terms(
        self, images: Array, labels: Array, key: Array, freeze_trunk: bool
    ) -> dict[str, Array]:
        """Eq. 12, with the classification loss spread evenly over the views."""
        images = self.normalize(images)
        plain = self(images, True, freeze_trunk)
        logits = [level.logits for level in plain]
        masks = plain[-1].masks
        if self.train_views and masks is not None and not self.is_initializing():
            others = views.training_views(key, images, jax.lax.stop_gradient(masks))
            viewed = self(others, True, freeze_trunk)
            logits = [jnp.concatenate([a, b.logits]) for a, b in zip(logits, viewed, strict=True)]

        terms = {}
        for index, (level, label) in enumerate(zip(plain, labels.T, strict=True)):
            repeated = jnp.tile(label, len(logits[index]) // len(label))
            truth = nn.one_hot(repeated, logits[index].shape[1])
            truth = optax.smooth_labels(truth, self.label_smoothing)
            losses = optax.softmax_cross_entropy(logits[index], truth)  # Eq. 1 and 2
            terms[f"cross_entropy/{index}"] = known_mean(losses, repeated)
            if self.center_bank and level.fused is not None and (index or self.regularize_coarsest):
                centers = self.bank[index](level.fused, label)
                center, orthogonal = region_regularizer(level.fused, centers)
                sigma = self.orthogonal_weights[index]
                terms[f"center/{index}"] = known_mean(center, label)
                terms[f"orthogonal/{index}"] = sigma * known_mean(orthogonal, label)
        return terms

    @property
    def main_output(self) -> str:
        return "two_views" if self.test_views and self.regions else "one_view"

    def predict(self, images: Array) -> Prediction:
        images = self.normalize(images)
        plain = self(images)
        log_probs = {"one_view": [nn.log_softmax(level.logits) for level in plain]}
        if self.test_views and plain[-1].masks is not None:
            second = self(views.second_view(images, plain[-1].masks))
            log_probs["two_views"] = [
                nn.log_softmax((a.logits + b.logits) / 2)
                for a, b in zip(plain, second, strict=True)
            ]
        # The levels vote independently, so a path's score is the sum of its nodes'.
        votes = zip(log_probs[self.main_output], self.ancestors, strict=True)
        scores = sum(level[:, jnp.array(ancestors)] for level, ancestors in votes)
        return Prediction(log_probs, nn.log_softmax(scores), unit_length(plain[-1].embedding), {})

    def maps(self, images: Array) -> Maps:
        levels = self(self.normalize(images))
        masks = [level.masks for level in levels if level.masks is not None]
        if not masks:
            return Maps(list(map(_class_activation, self.classifier, levels)), [], None, {})
        size = images.shape[1]
        crop = views.second_view_box(masks[-1], size) / size if self.test_views else None
        if self.cluster_regions:
            masks = list(map(_evidence, self.rfm, self.classifier, levels, masks))
        return Maps([regions.mean(-1) for regions in masks], masks, crop, {})


def _answers_weights(bound: Classifier, level: Level, count: int) -> Array:
    """[batch, count]: those that read the start of the embedding."""
    return bound.variables["params"]["kernel"][:count].T[level.logits.argmax(1)]


def _class_activation(bound: Classifier, level: Level) -> Array:
    """The mean of the features is the start of the embedding, up to a factor."""
    weights = _answers_weights(bound, level, level.features.shape[-1])
    return grad_cam(lambda x: jnp.sum(x.mean((1, 2)) * weights, 1), level.features)


def _evidence(mining: Any, bound: Classifier, level: Level, masks: Array) -> Array:
    regions, channels = masks.shape[-1], level.features.shape[-1]
    weights = _answers_weights(bound, level, regions * channels).reshape(-1, regions, channels)
    return nn.relu(mining.evidence(level.features, masks, weights))
