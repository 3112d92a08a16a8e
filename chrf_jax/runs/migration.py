"""The one way from an older format to the present one. No other module knows the older ones.

`up_to_date` migrates config.json whenever it is read. `results` and `own_code` do the same for the
two other kinds of file that have changed. Nothing is rewritten on disk until a run trains on.
"""

import json
import re
from typing import Any

from chrf_jax.settings import run, schema
from chrf_jax.settings.data import DataSettings
from chrf_jax.settings.keys import Values, flatten, nest
from chrf_jax.settings.parts import Phase
from chrf_jax.utils import files

VERSION = 3
NOT_SETTINGS = "format_version", "provenance", "request", "checksums"

# By the version that added them: the values under which an older run goes on as it began.
ADDED: dict[int, dict[str, Any]] = {
    2: {
        "data.decoding": 1,
        "data.download": False,
        "data.group_column": "",
        "data.keep_groups": False,
        "data.placeholders_as_unknown": False,
        "data.skip_unreadable": False,
        "model.pixel_mean": (0.485, 0.456, 0.406),
        "model.pixel_deviation": (0.229, 0.224, 0.225),
        "train.deterministic": False,
        "train.eval_batch_size": None,
        "train.fit": "steps",
        "train.optimizer": "sgd",
        "train.profile_steps": 0,
        "train.ridge_penalty": 0.05,
        "train.schedule": "milestones",
    },
    3: {
        "data.boxes": "none",
        "data.clean_names": False,
        "data.closer_look": False,
        "data.group_gap": 0.0,
        "data.keep_classes_without_photos": False,
        "data.keep_names": "",
        "data.pixel_range": (),
        "data.prompt": DataSettings.prompt,
        "data.rename": "",
        "data.shared_range": False,
        "data.split_by": "path",
        "data.unreadable_share": 0.0,
        "data.where": "",
        "model.configs": "",
        "model.use_names": False,
        "train.trunk_rate_factor": 1.0,
    },
}
# What results.json has gained.
ADDED_RESULTS: dict[str, Any] = {
    "left_out": 0,
    "split_fingerprint": "",
    "new_visit": None,
    "before": None,
    "names": None,
    "hardest": [],
    "unknown_classes": None,
    "flagged_unknown": None,
    "operating_curve": [],
    "haurc": None,
}
# Modules that a stored run's own code may import, by what became of them.
MOVED = {
    r"from chrf_jax\.models import layers$": "from chrf_jax.layers import basic as layers",
    r"chrf_jax\.models\.layers\b": "chrf_jax.layers.basic",
    r"chrf_jax\.models(\.| import )(batch_norm|colour|convolution)\b": r"chrf_jax.layers\1\2",
    r"chrf_jax\.models(\.| import )backbones\b": r"chrf_jax\1backbones",
    r"chrf_jax\.models\b": "chrf_jax.methods",
    r"chrf_jax\.base\b": "chrf_jax.utils",
}


def up_to_date(stored: dict[str, Any]) -> dict[str, Any]:
    """From the content of any config.json to that of the present version."""
    version = stored["format_version"]
    values = settings_in(stored)
    provenance = dict(stored.get("provenance", {}))
    request = stored.get("request", {})

    for later in range(min(version + 1, VERSION), VERSION + 1):
        values = ADDED[later] | values
    values = _added_to_method(values) | values
    if version < VERSION:
        provenance.setdefault("begun_in_format", version)
    if version < 2:
        values |= _derived_since_version_2(values, provenance)
    # Before version 3 the request was not stored. Nor does it hold after an edit by hand.
    if request.get("resolved_to") != checksum(settings_in(stored)):
        request = _request_that_gives(values, request)
    added = (ADDED[VERSION].keys() & run.declared(0).keys()) | _added_to_method(values).keys()
    lacking = added - request["settings"].keys()
    request = request | {"settings": request["settings"] | {key: values[key] for key in lacking}}

    records = {"provenance": provenance, "request": request}
    records["checksums"] = stored.get("checksums", {})
    return {"format_version": VERSION, **nest(values), **records}


def results(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 2 counted near-duplicates of training photos, and gave the honest figures apart."""
    current = ADDED_RESULTS | stored
    honest = current.pop("without_duplicates", None)
    if honest:
        current |= honest | {"left_out": stored["examples"] - honest["examples"]}
    return current


def own_code(source: str, provenance: Values) -> str:
    if "begun_in_format" in provenance:
        for old, new in MOVED.items():
            source = re.sub(old, new, source, flags=re.MULTILINE)
    return source


def settings_in(stored: dict[str, Any]) -> dict[str, Any]:
    return flatten({key: value for key, value in stored.items() if key not in NOT_SETTINGS})


def checksum(values: Values) -> str:
    return files.checksum(json.dumps(values, sort_keys=True).encode())


def _derived_since_version_2(values: Values, provenance: Values) -> dict[str, Any]:
    phases = run.phase_names(values)
    frozen = all(values[f"{phase}.freeze_trunk"] for phase in phases)
    derived = {f"{phase}.schedule_steps": values[f"{phase}.total_steps"] for phase in phases}
    derived["train.caches_trunk"] = frozen and values.get("model.branch_stages") == 0
    derived["train.dtype"] = provenance.get("devices", {}).get("dtype", "")
    if values["model.method"] == "chrf":
        derived["model.classifier_bias"] = False
    return derived


def _added_to_method(values: Values) -> dict[str, Any]:
    """As `ADDED`, for a method's own settings. Those it had show the method, or its subclass."""
    if {"model.guide_width", "model.parent_weight"} <= values.keys():
        return {"model.guide_relu": False}
    if {"model.height", "model.leaf_expansion"} <= values.keys():
        return {"model.lone_leaf": values["model.height"] == 1, "model.router_norm": False}
    return {}


def _request_that_gives(values: Values, request: Values) -> dict[str, Any]:
    """A phase's settings become its defaults, so that a flag such as `train.epochs` beats them."""
    phases = run.phase_names(values)
    asked = {}
    for key, (_, default) in run.declared(len(phases)).items():
        asked[key] = None if ".phase" in key else values.get(key, default)
    for phase in phases:
        for key in schema.declared(Phase):
            asked[f"{phase}.defaults.{key}"] = values[f"{phase}.{key}"]
        asked[f"{phase}.defaults.min_steps"] = 0  # its epochs allow for that already
    asked |= {key: value for key, value in values.items() if key.startswith("model.")}
    # Version 2 noted what had followed from other settings, such as the weights from the backbone.
    for key, (given, became) in request.get("derived", {}).items():
        if json.dumps(became) == json.dumps(values[key]):
            asked[key] = given
    return {"settings": asked, "chosen": request.get("chosen", [])}
