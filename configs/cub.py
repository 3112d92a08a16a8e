"""Trains CHRF on CUB-200-2011, with four levels.

The presets for the other benchmarks start from this one.
"""

from ml_collections import ConfigDict

from chrf_jax.config import base, chrf_variants, vary

VARIANTS = chrf_variants()


def get_config(variant: str = "") -> ConfigDict:
    config = base("chrf")
    config.data.name = "cub"
    config.train.batch_size = 8
    config.train.rate = 1e-3
    config.train.weight_decay = 5e-5
    config.train.epochs = 80
    config.train.milestones = (60 / 80, 74 / 80)
    return vary(config, variant, VARIANTS)
