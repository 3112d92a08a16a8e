"""The parts of CHRF and ACNet as plain Flax modules, for models of your own.

docs/library.md lists their shapes and state.
"""

from chrf_jax.backbones import BACKBONES
from chrf_jax.backbones.backbone import Backbone, Checkpoint, Features
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.backbones.weights import load_pretrained
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.acnet.method import Acnet
from chrf_jax.methods.acnet.tree import NeuralTree
from chrf_jax.methods.chrf.center_bank import CenterBank, region_regularizer
from chrf_jax.methods.chrf.clusters import ClusteredRegions
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.methods.chrf.pooling import MeanPooling, Pooling
from chrf_jax.methods.chrf.rfm import RegionFeatureMining
from chrf_jax.methods.method import Method, Prediction

__all__ = [
    "BACKBONES",
    "Acnet",
    "Backbone",
    "BatchNorm",
    "CenterBank",
    "Checkpoint",
    "Chrf",
    "ClusteredRegions",
    "Features",
    "MeanPooling",
    "Method",
    "NeuralTree",
    "OrthogonalFusion",
    "Pooling",
    "Prediction",
    "RegionFeatureMining",
    "Trunk",
    "load_pretrained",
    "region_regularizer",
]
