"""Finds a method by its name, and builds the module that a run's settings describe."""

import dataclasses

import jax

from chrf_jax import backbones
from chrf_jax.backbones.backbone import Backbone
from chrf_jax.methods.acnet.method import Acnet
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.methods.fgn import Fgn
from chrf_jax.methods.flat import Flat
from chrf_jax.methods.hse import Hse
from chrf_jax.methods.method import Method
from chrf_jax.settings import schema
from chrf_jax.settings.parts import ModelSettings
from chrf_jax.utils import own_code
from chrf_jax.utils.errors import UserError, some

METHODS: dict[str, type[Method]] = {
    "chrf": Chrf,
    "acnet": Acnet,
    "fgn": Fgn,
    "flat": Flat,
    "hse": Hse,
}


def find(name: str) -> type[Method]:
    if own_code.is_own(name):
        return own_code.load("model.method", name, Method)
    if name not in METHODS:
        raise UserError(
            f"model.method is '{name}', not one of {some(METHODS, 20)} or FILE.py:CLASS."
        )
    return METHODS[name]


def find_backbone(name: str, configs: str = "") -> Backbone:
    if not own_code.is_own(name):
        return backbones.find(name, configs)
    try:
        return own_code.load("model.backbone", name, Backbone)()
    except TypeError as error:
        raise UserError(f"Cannot make the backbone {name} with no arguments: {error}.") from None


def declared(kind: type[Method]) -> dict[str, schema.Setting]:
    """Gives a method's own settings: its switches, and the fields that it adds to `Method`."""
    added = _field_names(kind) - _field_names(Method)
    for field in dataclasses.fields(kind):
        if field.name in added and not _has_default(field):
            raise UserError(f"{kind.__name__}.{field.name} has no default. Give it one.")
    settings = schema.declared(kind.switches)
    settings |= {key: value for key, value in schema.declared(kind).items() if key in added}
    taken = settings.keys() & _field_names(ModelSettings)
    if taken:
        raise UserError(f"model.{min(taken)} is a setting already. Rename it in {kind.__name__}.")
    return settings


def _field_names(owner: type) -> set[str]:
    return {field.name for field in dataclasses.fields(owner)}


def _has_default(field: dataclasses.Field) -> bool:
    missing = dataclasses.MISSING
    return field.default is not missing or field.default_factory is not missing


def build(
    model: ModelSettings, ancestors: tuple[tuple[int, ...], ...], remat: bool = False
) -> Method:
    """Makes the method's Flax module, which holds no weights, for a tree of classes."""
    kind = find(model.method)
    backbone = find_backbone(model.backbone, model.configs)
    if model.pixel_mean:
        backbone = dataclasses.replace(
            backbone, mean=model.pixel_mean, deviation=model.pixel_deviation
        )
    dtype = model.dtype
    if dtype == "auto":
        dtype = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    own_classes = {
        key: own_code.load(f"model.{key}", value)
        for key, value in model.of_method.items()
        if own_code.is_own(value)
    }
    switches = schema.read(kind.switches, model.of_method)
    common = {"backbone": backbone, "ancestors": ancestors, "dtype": dtype, "remat": remat}
    common["use_names"] = model.use_names
    return schema.read(
        kind, {**model.of_method, **common}, **switches.fields(backbone, own_classes)
    )
