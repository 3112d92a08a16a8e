"""CHRF's switches, and the variants that stand for the rows of the paper's tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from chrf_jax.backbones.backbone import Backbone
from chrf_jax.methods.chrf.clusters import ClusteredRegions
from chrf_jax.methods.chrf.cof import OrthogonalFusion
from chrf_jax.methods.chrf.pooling import MeanPooling
from chrf_jax.methods.chrf.rfm import RegionFeatureMining
from chrf_jax.methods.switches import Dilation
from chrf_jax.settings.schema import Amount, Count
from chrf_jax.utils.errors import UserError, some

# σ by the number of levels, as the authors set it for Cars, Aircraft and Butterfly-200.
ORTHOGONAL_WEIGHTS = {1: (0.1,), 2: (1e-7, 0.1), 3: (0.01, 0.1, 0.4), 4: (1e-7, 0.01, 0.8, 0.8)}
FUSIONS = {"orthogonal": OrthogonalFusion, "none": None}
# The fields of the paper's baselines.
BASELINE = {
    "pooling": MeanPooling,
    "fusion": None,
    "center_bank": False,
    "train_views": False,
    "test_views": False,
}

# FGN's authors train the pretrained layers at a tenth of the rate of the new ones.
FREED = {"train.freeze_trunk": False, "train.trunk_rate_factor": 0.1}
# Where the trunk is the whole backbone, this gives it the presets' own rate.
WHOLE_BACKBONE = FREED | {"train.rate": 0.01}
# The recipe that a CPU can train.
SMALL = {
    "model.backbone": "resnet18",
    "data.image_size": 128,
    "data.train_resize_ratio": 144 / 128,
    "data.test_resize_ratio": 144 / 128,
    "train.batch_size": 16,
    "train.reference_batch_size": 16,
    "train.epochs": 4,
    "train.milestones": (2 / 3,),
    "train.epoch_factor": 1.0,
}
# So short a run needs a higher rate, at which the authors' scale of 100 would overshoot.
SMALL_CHRF = SMALL | {"model.logit_scale": 50.0, "model.train_views": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChrfSwitches(Dilation):
    dilate: bool = True

    rfm: bool = True
    """Each level mines regions (Eq. 4). With false it averages its features, and has no fusion,
    center bank or attention views, as in the paper's baselines."""

    cluster_regions: bool = False
    """The regions are clusters of the features, which suits a frozen trunk, in place of Eq. 4."""

    fusion: str = "orthogonal"
    """A level's regions are fused with those of the coarser level in this way. `orthogonal` is the
    paper's (Eq. 5 to 8)."""

    finest_regions: Count = 32
    """Unless `model.regions` is given, the finest level has this many regions, and each coarser
    level has half as many as the next, but at least two."""

    # These two are fields of `Chrf` too, which explains them.
    regions: tuple[Count, ...] = ()
    orthogonal_weights: tuple[Amount, ...] = ()

    def derived(self, levels: int) -> dict[str, Any]:
        halvings = reversed(range(levels))
        halved = tuple(max(self.finest_regions // 2**times, 2) for times in halvings)
        sigmas = ORTHOGONAL_WEIGHTS[min(levels, 4)]
        sigmas = sigmas[:1] * (levels - 4) + sigmas  # a deeper tree repeats the coarsest
        derived = {
            "regions": self.regions or halved,
            "orthogonal_weights": self.orthogonal_weights or sigmas,
        }
        for key, values in derived.items():
            if len(values) != levels:
                raise UserError(
                    f"model.{key} has {len(values)} values, but the taxonomy has {levels} levels."
                )
        return derived

    def fields(self, backbone: Backbone, own: Mapping[str, Any]) -> dict[str, Any]:
        if self.fusion not in FUSIONS and "fusion" not in own:
            raise UserError(
                f"model.fusion is '{self.fusion}', but must be {some(FUSIONS)} or FILE.py:CLASS."
            )
        fields = super().fields(backbone, own)
        fields["pooling"] = ClusteredRegions if self.cluster_regions else RegionFeatureMining
        fields["fusion"] = own.get("fusion") or FUSIONS[self.fusion]
        return fields if self.rfm else fields | BASELINE


def chrf_variants() -> dict[str, dict[str, Any]]:
    """Gives the rows of CHRF's Tables 1 and 2, a flat softmax, Figure 6's sweep, and `small`."""
    rf = {"model.fusion": "none", "model.center_bank": False}
    baseline = rf | {"model.rfm": False}
    flat = {"model.method": "flat"} | WHOLE_BACKBONE
    fgn = {"model.method": "fgn"} | WHOLE_BACKBONE
    hse = {"model.method": "hse", "train.freeze_trunk": True}
    return {
        "baseline": baseline,
        "baseline++": baseline | FREED,
        "rf": rf,
        "flat": flat,
        "fgn": fgn,
        "hse": hse,
        **{f"lambda{weight}": {"model.fusion_weight": weight} for weight in (0.0, 0.2, 0.6, 0.8)},
        # Each has the best of the few rates that we tried on validation photos.
        "small": SMALL_CHRF | {"train.rate": 0.003},
        "small,baseline": baseline | SMALL_CHRF | {"train.rate": 0.01},
        "small,baseline++": baseline | FREED | SMALL_CHRF | {"train.rate": 0.01},
        "small,flat": flat | SMALL,
        "small,fgn": fgn | SMALL,
        "small,hse": hse | SMALL | {"train.rate": 0.003},
    }
