"""Fits CHRF's classifiers to your own photos in closed form, on a frozen DINOv2."""

from ml_collections import ConfigDict

from chrf_jax.config import base, vary

# The phases of the variants that take steps.
FIT = {
    "batch_size": 32,
    "epochs": 16,
    "min_steps": 500,
    "rate": 0.1,
    "warmup_epochs": 2.0,
    "milestones": (0.5, 0.75, 0.9),
    "milestone_factor": 0.3,
}
# The validation photos have calibrated the model by now, and can teach it too.
REFIT = FIT | {"with_validation": True, "epochs": 8, "min_steps": 250, "rate": 0.03}

STEPPED = {"train.fit": "steps"}
RF_COF = STEPPED | {"model.center_bank": False}
RF = RF_COF | {"model.fusion": "none"}
VARIANTS = {
    "best": {"model.backbone": "dinov2-base+siglip2-base", "model.finest_regions": 32},
    "stepped": STEPPED,
    "probe": RF | {"model.rfm": False, "model.token_weight": 1.0},
    "rf": RF,
    "rf_cof": RF_COF,
    "paper_regions": STEPPED | {"model.cluster_regions": False},
    **{method: STEPPED | {"model.method": method} for method in ("flat", "fgn", "hse")},
}


def get_config(variant: str = "") -> ConfigDict:
    config = base("chrf", phases=(FIT, REFIT))
    config.data.name = "own"
    config.data.validation_share = 0.2
    config.data.image_size = 224
    config.data.keep_classes_without_photos = True
    config.data.closer_look = True
    config.model.backbone = "dinov2-small"
    config.model.branch_stages = 0
    config.model.dilate = False
    config.model.cluster_regions = True
    config.model.finest_regions = 64
    config.model.logit_scale = 20.0
    config.model.logit_scale_classes = 50
    config.model.token_weight = 0.4
    config.model.label_smoothing = 0.5
    config.model.decode = "tree"
    config.train.fit = "ridge"
    config.train.backbone_rate_factor = 0.001
    return vary(config, variant, VARIANTS)
