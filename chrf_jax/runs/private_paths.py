"""An export is made for handing on, so it names no place on its author's machine."""

import json
import os
import pathlib
from typing import Any

from chrf_jax.settings.data import WITHHELD
from chrf_jax.settings.keys import Values
from chrf_jax.utils import files, own_code


def stand_ins(values: Values) -> dict[str, str]:
    """For each setting that holds a path, what an export says in its place."""
    found = {}
    for key, value in values.items():
        if own_code.is_own(value):
            found[key] = f"{key.removeprefix('model.')}.py:{own_code.class_of(value)}"
        elif key in ("model.pretrained", "model.backbone") and _public_names(value) != value:
            found[key] = _public_names(value)
        elif key.startswith("data.") and isinstance(value, str) and _is_absolute(value):
            found[key] = WITHHELD if key == "data.root" else ""
    return found


def replaced(content: Any, values: Values) -> Any:
    """JSON in whose texts, such as the list of changes to a recipe, those paths are replaced."""
    text = json.dumps(content)
    for key, stand_in in sorted(stand_ins(values).items(), key=lambda item: -len(values[item[0]])):
        text = text.replace(json.dumps(values[key])[1:-1], json.dumps(stand_in or WITHHELD)[1:-1])
    return json.loads(text)


def remember(data_fingerprint: str, values: Values) -> None:
    """Keeps the data's paths in the cache, so that its author can still evaluate the export."""
    paths = {key: values[key] for key in stand_ins(values) if key.startswith("data.")}
    if paths:
        note = _note(data_fingerprint)
        note.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(files.absolute(note), json.dumps(paths))


def on_opening(values: Values, data_fingerprint: str) -> dict[str, Any]:
    """The `data` settings that an export has here. Its sender must not decide what is fetched."""
    note, root = _note(data_fingerprint), values["data.root"]
    safe = {"data.download": False, "data.root": WITHHELD if files.is_remote(root) else root}
    return safe | (json.loads(note.read_bytes()) if root == WITHHELD and note.exists() else {})


def _note(data_fingerprint: str) -> pathlib.Path:
    return files.cache_folder() / "data_places" / files.checksum(data_fingerprint.encode())


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path) or files.is_remote(path)


def _public_names(names: str) -> str:
    """Drops the folders from a backbone's or its weights' name, which + may join to another."""
    public = []
    for name in names.split("+"):
        source = name.removeprefix("hf:")
        is_path = _is_file_or_folder(source)
        public.append(name.replace(source, pathlib.PurePath(source).name) if is_path else name)
    return "+".join(public)


def _is_file_or_folder(weights: str) -> bool:
    """As opposed to a name on the hub."""
    is_hub_name = weights.count("/") == 1 and not weights.endswith(".safetensors")
    return not is_hub_name or weights.startswith(("/", ".", "~")) or os.path.exists(weights)
