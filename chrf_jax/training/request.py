"""What a user asks for: a preset, a file, a ConfigDict or a stored run, and overrides.

A setting's way: config.py merges the overrides over the preset and checks each value, which gives a
`Request`. recipe.py then derives what is left open, which gives the frozen `Settings`. A run stores
both.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from etils import epath

from chrf_jax import backbones, config
from chrf_jax.data import sources
from chrf_jax.methods import registry
from chrf_jax.runs.config_file import ConfigFile
from chrf_jax.runs.layout import CONFIG_FILE
from chrf_jax.runs.run import Run
from chrf_jax.settings import schema
from chrf_jax.settings.data import DATA_TABLES, DataSettings
from chrf_jax.settings.keys import Values, flatten, under
from chrf_jax.settings.run import INCIDENTAL, phase_names
from chrf_jax.utils import files, own_code
from chrf_jax.utils.errors import UserError

# Nobody sets these, and a run keeps those that it began with.
INHERITED = (
    "data.decoding",
    "model.configs",
    "model.pixel_mean",
    "model.pixel_deviation",
    "train.dtype",
)


@dataclasses.dataclass(frozen=True)
class Request:
    values: dict[str, Any]  # every setting, checked but not yet resolved
    chosen: frozenset[str]  # the keys that the user set, in a file or by overriding
    overridden: frozenset[str]  # only the latter
    command: tuple[str, ...] = ()
    repeated_run: epath.Path | None = None  # its folder, if the request repeats one

    @classmethod
    def of(
        cls, source: Any, overrides: Values | None = None, command: Sequence[str] = ()
    ) -> "Request":
        overrides = flatten(overrides or {})
        overridden = frozenset(overrides)
        is_named = isinstance(source, str | os.PathLike)
        spec = os.fspath(source) if is_named else ""

        stored_file = _stored_config(spec)
        if stored_file:
            stored = ConfigFile.read(stored_file)
            values = _repeated(stored, stored_file, overrides)
            chosen = overridden.union(stored.chosen).intersection(values)
            return cls(values, chosen, overridden, tuple(command), stored_file.parent)

        values = config.values(config.preset(spec) if is_named else source, overrides)
        defaults = values if config.is_shipped(spec) else _defaults(values)
        changed = {key for key in values if key not in defaults or values[key] != defaults[key]}
        return cls(values, overridden | changed, overridden, tuple(command))

    @property
    def data(self) -> DataSettings:
        data = schema.read(DataSettings, under("data", self.values))
        keeps = data.keep_classes_without_photos and self.uses_names
        return dataclasses.replace(data, keep_classes_without_photos=keeps)

    @property
    def uses_names(self) -> bool:
        values = self.values
        may = values["model.use_names"] and values["train.fit"] == "ridge"
        return bool(may and registry.find_backbone(values["model.backbone"], self.configs).text)

    @property
    def configs(self) -> str:
        """Those of the backbone's `hf:` parts, which a run keeps as they were when it began."""
        return self.values.get("model.configs") or backbones.fetch_configs(
            self.values["model.backbone"]
        )

    def with_absolute_paths(self) -> dict[str, Any]:
        """The values, made to hold in any working directory."""
        paths = {key: value for key, value in self.values.items() if own_code.is_own(value)}
        for key in DATA_TABLES:
            if self.values[key] and files.absolute(self.values[key]).is_file():
                paths[key] = self.values[key]
        absolute = {key: str(files.absolute(path)) for key, path in paths.items()}
        return self.values | absolute | {"data.root": sources.absolute(self.values["data.root"])}

    def to_store(self) -> dict[str, Any]:
        return {key: v for key, v in self.with_absolute_paths().items() if key not in INHERITED}

    def continuing(self, begun: Run) -> "Request":
        """A preset's defaults may change, so what the user did not choose stays as it began."""
        values = dict(self.values)
        for key in self.chosen:
            if own_code.is_own(values[key]):
                values[key] = begun.runnable(values[key])
        if self._is_request_of(begun):
            kept = begun.config.asked
            renewed = self.chosen | {key for key in kept if _is_free(key) and key in values}
            if any(own_code.is_own(kept[key]) for key in kept.keys() - renewed):
                kept = kept | begun.own_copies()
            beside_phases = {key: value for key, value in values.items() if ".phase" not in key}
            values = beside_phases | kept | {key: values[key] for key in renewed}

        resolved = begun.settings.values()
        values |= {key: resolved[key] for key in INHERITED}
        if values["data.validation_share"] is None:  # which the data decided when the run began
            values["data.validation_share"] = resolved["data.validation_share"]
        return dataclasses.replace(self, values=values)

    def _is_request_of(self, begun: Run) -> bool:
        """The same preset and method, and no setting that was chosen then is left out now."""
        then = begun.config.asked
        withdrawn = [key for key in set(begun.config.chosen) - self.chosen if not _is_free(key)]
        methods = {own_code.class_of(values["model.method"]) for values in (then, self.values)}
        return then["preset"] == self.values["preset"] and len(methods) == 1 and not withdrawn


def _is_free(key: str) -> bool:
    """Whether each start of a run may have its own value."""
    return key in INCIDENTAL or key.endswith(".steps")


def _defaults(values: Values) -> dict[str, Any]:
    """Those of the preset that a config started from."""
    try:
        return config.values(config.preset(values["preset"]), {})
    except UserError:  # it started from none, or only has a preset's name
        return config.values(config.base(values["model.method"]), {})


def _stored_config(spec: str) -> epath.Path | None:
    """The config.json that `--config` names, if it names a run or such a file."""
    if not spec or config.is_shipped(spec):
        return None
    path = files.absolute(spec)
    if path.is_dir():
        return Run.open(path).folder / CONFIG_FILE
    return path if path.suffix == ".json" else None


def _repeated(stored: ConfigFile, file: epath.Path, overrides: Values) -> dict[str, Any]:
    asked = {key: value for key, value in stored.asked.items() if key not in INHERITED}
    run = Run(file.parent)
    if file.name == CONFIG_FILE and all(run.has(f"{key}.py") for key in run.settings.own_code()):
        asked |= run.own_copies()
    for key, value in asked.items():
        if own_code.is_own(value) and key not in overrides:
            own_code.check_trusted(value)

    repeated = config.base(asked["model.method"], phases=({},) * len(phase_names(asked)))
    config.update(repeated, asked)
    values = config.values(repeated, overrides)
    values["data.decoding"] = stored.values["data.decoding"]
    if "model.dtype" not in overrides:
        values["train.dtype"] = stored.values["train.dtype"]
    return values
