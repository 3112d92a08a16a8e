"""Trains ACNet on CUB-200-2011. As in the paper, the ablations use VGG-16."""

from ml_collections import ConfigDict

from chrf_jax.config import base, vary

TREE_ALONE = {
    "batch_size": 24,
    "epochs": 60,
    "rate": 1.0,
    "milestones": (10 / 60, 20 / 60, 30 / 60, 40 / 60),
    "milestone_factor": 0.25,
    "weight_decay": 5e-6,
}
WHOLE_NETWORK = {
    "freeze_trunk": False,
    "batch_size": 16,
    "epochs": 200,
    "rate": 1e-3,
    "milestones": (30 / 200, 40 / 200, 50 / 200),
    "weight_decay": 5e-4,
}

# These learn in a few epochs what takes many with the paper's settings. See docs/papers.md.
STEADY = {
    "model.leaf_norm": True,
    "model.logit_scale": 10.0,
    "model.router_scale": 0.15,
    "train.phase1.defaults.rate": 0.01,
}
SMALL = {
    "model.backbone": "resnet18",
    "model.width": 64,
    "data.image_size": 128,
    "data.train_resize_ratio": 144 / 128,
    "data.test_resize_ratio": 144 / 128,
    "train.phase1.defaults.epochs": 8,
    "train.phase1.defaults.milestones": (0.6, 0.85),
    "train.phase2.defaults.epochs": 1,
    "train.phase2.defaults.milestones": (0.5,),
}

VGG = {"model.backbone": "vgg16"}
VARIANTS = {
    "vgg16": VGG,
    **{f"height{height}": VGG | {"model.height": height} for height in (1, 2, 4)},
    "lone_leaf": VGG | {"model.height": 1, "model.lone_leaf": True},
    "symmetric": VGG | {"model.edge_depths": (1, 1)},
    "max_router": VGG | {"model.router_pooling": "max"},
    # Figure 6 adds one part at a time; `vgg16` then adds the context block.
    "tree": VGG | {"model.context": False, "model.aspp_rates": (), "model.attention": False},
    "tree_attention": VGG | {"model.context": False, "model.aspp_rates": ()},
    "tree_aspp": VGG | {"model.context": False},
    "steady": STEADY,
    "small": STEADY | SMALL,
}


def get_config(variant: str = "") -> ConfigDict:
    config = base("acnet", phases=(TREE_ALONE, WHOLE_NETWORK))
    config.data.name = "cub"
    config.data.resize = "shorter_side"
    config.data.test_resize_ratio = 512 / 448
    config.data.brightness = 0.0
    config.data.saturation = 0.0
    config.train.rate_in_momentum = True
    return vary(config, variant, VARIANTS)
