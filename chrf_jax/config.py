"""Loads presets and config files, and applies variants and flags to them.

A config file defines `get_config(variant)`, and starts from `base()` or from `preset(name)`.
"""

import difflib
import inspect
import logging
import pathlib
import runpy
import tempfile
from collections.abc import Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from chrf_jax.methods import registry
from chrf_jax.methods.chrf.settings import chrf_variants
from chrf_jax.settings import run
from chrf_jax.settings.keys import Values, flatten, nest
from chrf_jax.settings.schema import Kind, Setting
from chrf_jax.utils import files, own_code
from chrf_jax.utils.errors import UserError, some

__all__ = ["base", "chrf_variants", "override", "preset", "vary"]

log = logging.getLogger(__name__)

_PACKAGE = pathlib.Path(__file__).parent
# The wheel holds the presets inside the package, and a checkout beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHIPPED = {file.stem: file for file in PRESETS.glob("*.py")}


def base(method: str = "chrf", phases: tuple[Mapping[str, Any], ...] = ({},)) -> ConfigDict:
    """Gives every setting at its default, locked against typos. docs/settings.md explains them.

    A phase takes a key from `train.phaseN`, else from `train`, else from its entry in `phases`.
    So one `train` key can change all phases of a recipe.
    """
    known = run.declared(len(phases)) | _settings_of_method(method)
    settings = nest(
        {key: _default(setting) for key, setting in known.items() if ".defaults." not in key}
    )
    settings["model"]["method"] = method
    for number, defaults in enumerate(phases, 1):
        settings["train"][f"phase{number}"]["defaults"] = dict(defaults)
    return ConfigDict(settings).lock()


def vary(config: ConfigDict, variant: str, variants: Mapping[str, Mapping[str, Any]]) -> ConfigDict:
    """Applies those of `variants` that `variant` lists, with commas. Each maps keys to values.

    One that is named `a,b` is applied in place of those two.
    """
    listed = [name for name in variant.split(",") if name]
    names = [name for name in variants if set(name.split(",")) == set(listed)][:1] or listed
    changes: dict[str, Any] = {}
    for name in names:
        if name not in variants:
            raise UserError(f"There is no variant '{name}'. Choose from {some(variants, 30)}.")
        clashes = [key for key, new in variants[name].items() if changes.get(key, new) != new]
        if clashes:
            log.warning("The variant %s comes later, so it decides %s.", name, some(clashes))
        changes |= variants[name]

    if "model.method" in changes:
        # Such a variant is meant to drop the settings of the preset's method, so nothing warns.
        method = changes["model.method"]
        _change_method(config, method)
        lacking = sorted(changes.keys() - _known(config).keys())
        if lacking:
            raise UserError(
                f"The variants {variant} do not combine: {method} lacks {some(lacking)}."
            )
    update(config, changes)
    return config


def preset(spec: str) -> ConfigDict:
    """Loads `NAME` or `FILE.py`, with optional variants, as in `cub:small,baseline`."""
    source, variant = _split_variant(spec)
    file = files.absolute(SHIPPED.get(source, source))
    if not file.is_file():
        raise UserError(
            f"The config '{source}' is neither a file nor a preset ({some(sorted(SHIPPED), 30)})."
        )
    if b"get_config" not in file.read_bytes():
        raise UserError(
            f"{file} is not a config: that is a Python file which defines get_config().\n"
            "Name a preset, such a file, or a run to repeat. Data goes in --config.data.root."
        )
    config = _run_config_file(file, variant)
    _check_origin(config)
    config.name = f"{file.stem}:{variant}" if variant else file.stem
    if file.stem in SHIPPED:
        config.preset = config.name
    return config


def _run_config_file(file: epath.Path, variant: str) -> Any:
    """Gives what the file's `get_config` returns. That function need not take a variant."""
    with tempfile.TemporaryDirectory() as scratch:
        local = str(file.copy(f"{scratch}/{file.name}") if files.is_remote(file) else file)
        try:
            get_config = runpy.run_path(local)["get_config"]
            parameters = list(inspect.signature(get_config).parameters.values())
            if variant and not parameters:
                raise UserError(f"{file} has no variants: its get_config takes no argument.")
            needs_variant = parameters and parameters[0].default is inspect.Parameter.empty
            return get_config(variant) if variant or needs_variant else get_config()
        except UserError:
            raise
        except Exception as error:  # anything can happen in a user's file
            raise UserError(own_code.cannot_load(local, error)) from error


def is_shipped(spec: str) -> bool:
    """Tells whether `spec` names a preset, with or without variants."""
    source, _ = _split_variant(spec)
    return source in SHIPPED


def _split_variant(spec: str) -> tuple[str, str]:
    source, colon, variant = spec.rpartition(":")
    colon_is_in_path = "/" in variant or "\\" in variant or variant.endswith(".py")
    if not colon or colon_is_in_path:
        return spec, ""
    return source, variant


def override(config: ConfigDict, key: str, text: Any) -> None:
    """Sets a dotted key, from the text of a flag or from a value.

    Setting `model.method` gives the config that method's settings.
    """
    update(config, {key: text})


def update(config: ConfigDict, changes: Values) -> None:
    """Checks and sets several dotted keys. The method goes first, since it brings its own keys."""
    if "model.method" in changes:
        method = Kind(str).checked("model.method", changes["model.method"])
        dropped = _change_method(config, method)
        if dropped:
            log.warning("%s has no use for %s.", method, some(dropped, 20))
    known = _known(config)
    for key, value in changes.items():
        if key not in known:
            raise _no_such_setting(key, known)
        parent, _, name = key.rpartition(".")
        owner = config[parent] if parent else config
        with owner.unlocked(), owner.ignore_type():
            owner[name] = known[key].kind.checked(key, value)


def values(config: ConfigDict, overrides: Values) -> dict[str, Any]:
    """Gives every setting, checked, by its dotted key. No ConfigDict goes further than this."""
    _check_origin(config)
    config = ConfigDict(config.copy_and_resolve_references())
    update(config, {"model.method": config.model.method, **overrides})
    given = flatten(config)
    known = _known(config)
    unknown = sorted(given.keys() - known.keys())
    for key in unknown:
        if key.startswith(("data.", "model.", "train.")):
            raise _no_such_setting(key, known)
    if unknown:
        log.warning("These are not settings, so they have no effect: %s.", some(unknown))
    return {
        key: setting.kind.checked(key, given.get(key, setting.default))
        for key, setting in known.items()
    }


def _no_such_setting(key: str, known: Mapping[str, Setting]) -> UserError:
    close = difflib.get_close_matches(key, known, 1)
    hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists the settings."
    return UserError(f"There is no setting {key}. {hint}")


def _check_origin(config: Any) -> None:
    if not isinstance(config, ConfigDict) or "model.method" not in flatten(config):
        raise UserError("A config must start from base() or preset(), both in chrf_jax.config.")


def _settings_of_method(name: str) -> dict[str, Setting]:
    settings = registry.declared(registry.find(name))
    return {f"model.{key}": setting for key, setting in settings.items()}


def _known(config: ConfigDict) -> dict[str, Setting]:
    """Gives the settings that a config with these phases and this method has."""
    phases = run.phase_names(flatten(config))
    return run.declared(len(phases)) | _settings_of_method(config.model.method)


def _default(setting: Setting) -> Any:
    return placeholder(setting.kind.type) if setting.default is None else setting.default


def _change_method(config: ConfigDict, name: str) -> list[str]:
    """Swaps the old method's settings for the new one's.

    A value that was set stays, and one at the old method's default takes the new default. Gives the
    keys that were set, but are dropped because the new method lacks them.
    """
    given = flatten(config)
    new = _settings_of_method(name)
    old = _method_settings_in(given)
    at_default = {key for key, setting in old.items() if given[key] == setting.default}
    dropped = old.keys() - at_default - new.keys()
    with config.model.unlocked():
        for key in at_default | dropped:
            del config.model[key.removeprefix("model.")]
        for key in new.keys() - flatten(config).keys():
            config.model[key.removeprefix("model.")] = _default(new[key])
        config.model.method = name
    return sorted(dropped)


def _method_settings_in(given: Values) -> dict[str, Setting]:
    """Gives the settings of the method whose keys the config has.

    That need not be `model.method`, which a config file may have assigned directly.
    """
    candidates = [_settings_of_method(name) for name in (given["model.method"], *registry.METHODS)]
    complete = [settings for settings in candidates if settings.keys() <= given.keys()]
    return max(complete, key=len, default={})
