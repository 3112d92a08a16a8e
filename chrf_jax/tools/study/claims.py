"""What the papers claim, and whether the runs bear it out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from chrf_jax.settings.keys import Values
from chrf_jax.tools.study import setups
from chrf_jax.tools.study.comparison import SharedTest
from chrf_jax.tools.study.measurements import Group
from chrf_jax.tools.study.uncertainty import Difference, Interval, difference
from chrf_jax.utils.errors import some

MARGIN = 1.0  # points, within which we take two figures as alike
# From [..., levels + 1]: each level's top-1, then the wAP.
MEASURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "wAP": lambda scores: scores[..., -1],
    "finest top-1": lambda scores: scores[..., -2],
    "coarsest top-1": lambda scores: scores[..., 0],
    "finest less coarsest": lambda scores: scores[..., -2] - scores[..., 0],
}


class Claim(NamedTuple):
    """A paper's claim, for which two groups stand if they have these settings and are else alike.

    A set allows any of its values. A key that only one side names may be anything on the other.
    """

    paper: str
    says: str
    ours: Values
    theirs: Values
    measure: str = "wAP"
    direction: Literal["above", "alike"] = "above"
    own_recipes: bool = False  # each side must have its paper's recipe, and not the other's


CHRF = {
    "model.method": "chrf",
    "model.rfm": True,
    "model.fusion": "orthogonal",
    "model.center_bank": True,
}
RF = CHRF | {"model.fusion": "none", "model.center_bank": False}
BASELINE = RF | {"model.rfm": False}
FROZEN = BASELINE | {"train.freeze_trunk": True}
FREED = BASELINE | {"train.freeze_trunk": False}
AT_04 = CHRF | {"model.fusion_weight": 0.4, "data.name": {"cub", "cars"}}
AT_06 = CHRF | {"model.fusion_weight": 0.6, "data.name": {"butterfly", "aircraft"}}
HSE = {"model.method": "hse", "model.dilate": False, "model.branch_stages": 1}
FGN = {"model.method": "fgn", "model.dilate": False, "train.freeze_trunk": False}
ACNET = {"model.method": "acnet"}
ON_RESNET = ACNET | {"model.backbone": "resnet50"}
PLAIN = {"model.context": False, "model.aspp_rates": (), "model.attention": False}
TREE = ACNET | PLAIN | {"model.height": 3}
LADDER = "CHRF, Tables 1 and 2"
FINEST = "finest top-1"

# fmt: off
CLAIMS = (
    Claim(LADDER, "Freeing the trunk makes no difference.", FREED, FROZEN, direction="alike"),
    Claim(LADDER, "Mining regions beats the baseline.", RF, BASELINE),
    Claim(LADDER, "Mining regions helps fine levels most.", RF, BASELINE, "finest less coarsest"),
    Claim(LADDER, "CHRF beats mining alone.", CHRF, RF),
    Claim(LADDER, "CHRF beats mining alone at the finest level.", CHRF, RF, FINEST),
    Claim(LADDER, "CHRF beats mining alone at the coarsest level.", CHRF, RF, "coarsest top-1"),
    Claim(LADDER, "CHRF beats the baseline.", CHRF, BASELINE),
    Claim("CHRF, Table 1", "CHRF beats HSE.", CHRF, HSE),
    Claim("CHRF, Table 2", "CHRF beats FGN.", CHRF, FGN),
    Claim("CHRF, Table 3", "CHRF beats ACNet.", CHRF, ON_RESNET, FINEST, own_recipes=True),
    Claim("CHRF, Figure 6", "λ is best at 0.4 on CUB and Cars.", AT_04, CHRF),
    Claim("CHRF, Figure 6", "λ is best at 0.6 on Butterfly and Aircraft.", AT_06, CHRF),
    Claim("ACNet, Table 4", "The best height is 3.", ACNET | {"model.height": 3}, ACNET, FINEST),
    Claim("ACNet, Table 5", "Unequal branches beat equal ones.",
          ACNET, ACNET | {"model.edge_depths": (1, 1)}, FINEST),
    Claim("ACNet, Table 6", "Routers do better by the mean than by the maximum.",
          ACNET, ACNET | {"model.router_pooling": "max"}, FINEST),
    Claim("ACNet, Figure 6", "A plain tree beats the backbone alone.",
          TREE, ACNET | {"model.height": 1, "model.lone_leaf": False}, FINEST),
    Claim("ACNet, Figure 6", "Attention helps.", ACNET, ACNET | {"model.attention": False}, FINEST),
    Claim("ACNet, Figure 6", "ASPP helps.", ACNET, ACNET | {"model.aspp_rates": ()}, FINEST),
    Claim("ACNet, Figure 6", "The routers' context block helps.",
          ACNET, ACNET | {"model.context": False}, FINEST),
)
# fmt: on
NOT_JUDGED = (
    "Accuracy cannot show where a model looks, of which both papers make claims: see chrf explain. "
    "Nor are the claims judged that set a paper against methods which we cannot run, or ACNet "
    "against its own leaves."
)


class Finding(NamedTuple):
    """What one pair of groups says of a claim."""

    claim: Claim
    test: SharedTest
    ours: Group
    theirs: Group
    difference: Difference
    verdict: str
    remark: str


def judge(tests: Sequence[SharedTest]) -> list[Finding]:
    """Tests each claim on the runs of the papers' presets."""
    findings: list[Finding] = []
    for claim, test in itertools.product(CLAIMS, tests):
        findings += _findings(claim, test)
    return findings


def overall(findings: Sequence[Finding]) -> tuple[str, Counter[str]]:
    """Gives one claim's verdict, and how often each verdict was found."""
    on_test_photos = [found for found in findings if found.test.split == "test"]
    counts = Counter(found.verdict for found in on_test_photos or findings)
    if "contradicted" in counts:
        return "contradicted", counts
    return "supported" if set(counts) == {"supported"} else "undecided", counts


def verdict(interval: Interval, direction: str) -> str:
    low, high = interval
    floor, ceiling = (0, np.inf) if direction == "above" else (-MARGIN, MARGIN)
    if floor < low and high < ceiling:
        return "supported"
    return "contradicted" if high < floor or ceiling < low else "undecided"


def _findings(claim: Claim, test: SharedTest) -> Iterator[Finding]:
    pairs = _pairs(claim, test)
    # Each recipe may have a rate of its own, but pairs that share theirs say more.
    alike = [pair for pair, keys in pairs.items() if not keys]
    fair = alike or [pair for pair, keys in pairs.items() if all(map(_may_differ, keys))]
    nearest = sorted(pairs, key=lambda pair: len(pairs[pair]))[:1]
    measure = MEASURES[claim.measure]
    for ours, theirs in fair or nearest:
        gain = difference(measure(ours.scores), measure(theirs.scores), ours.first.clusters)
        leaning = verdict(gain.interval, claim.direction)
        remarks = []
        if fair and not gain.over_both:
            agreement = {"supported": ", which agrees", "contradicted": ", which disagrees"}
            remarks.append(f"one seed{agreement.get(leaning, '')}")
        if pairs[ours, theirs]:
            remarks.append(f"the runs also differ in {some(pairs[ours, theirs], 3)}")
        decided = leaning if fair and gain.over_both else "undecided"
        yield Finding(claim, test, ours, theirs, gain, decided, "; ".join(remarks))


def _pairs(claim: Claim, test: SharedTest) -> dict[tuple[Group, Group], list[str]]:
    """Gives the pairs that stand for the claim, each with the other keys in which it differs."""
    groups = [group for group in test.groups if group.is_from_a_paper]
    our_side = [group for group in groups if _has(group, claim.ours)]
    their_side = [group for group in groups if _has(group, claim.theirs)]
    pairs = {}
    for ours, theirs in itertools.product(our_side, their_side):
        keys = _other_differences(claim, ours, theirs)
        if keys is not None:
            pairs[ours, theirs] = keys
    return pairs


def _other_differences(claim: Claim, ours: Group, theirs: Group) -> list[str] | None:
    """Gives None if the two do not stand for the claim."""
    one, other = setups.phases_merged([ours.first.setup, theirs.first.setup])
    named = {*claim.ours, *claim.theirs}
    if all(one.get(key) == other.get(key) for key in named):
        return None
    if claim.own_recipes:
        unchanged = (side.paper_row and "recipe" not in side.caveats() for side in (ours, theirs))
        return [] if all(unchanged) else None
    of_one_method = {key for key in one.keys() ^ other.keys() if key.startswith("model.")}
    excused = named | of_one_method | (ours.derived & theirs.derived)
    return [key for key in setups.varying([one, other]) if key not in excused]


def _has(group: Group, wanted: Values) -> bool:
    (setup,) = setups.phases_merged([group.first.setup])

    def allowed(value: Any) -> set[Any]:
        return value if isinstance(value, set) else {value}

    return all(setup.get(key) in allowed(value) for key, value in wanted.items())


def _may_differ(key: str) -> bool:
    return key.endswith((".rate", "_rate_factor")) or key == "source"
