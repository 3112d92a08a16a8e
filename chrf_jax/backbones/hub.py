"""Finds a checkpoint's files: on a disk, in a bucket or on the Hugging Face hub."""

import errno
import json
import re
from typing import Any

import numpy as np
from etils import epath

from chrf_jax.utils import files, tensors
from chrf_jax.utils.errors import UserError

WEIGHTS_FILE = "model.safetensors"
WEIGHTS_FILES = (
    WEIGHTS_FILE,
    "open_clip_model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "open_clip_pytorch_model.bin",
)
OTHER_WEIGHTS = "Set --config.model.pretrained to another name, or to a local safetensors file."
CANNOT_WRITE = errno.EACCES, errno.EROFS, errno.ENOSPC, errno.ENOTDIR

Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # each colour's mean and deviation


def weights_file(source: str) -> epath.Path:
    """Gives the file of weights that a path or a hub name stands for, and may download it."""
    path = files.absolute(source)
    if path.is_file():
        return path
    is_on_hub = not path.is_dir() and _is_hub_name(source)
    for name in WEIGHTS_FILES:
        file = _download(source, name) if is_on_hub else path / name
        if file and file.is_file():
            return file
    if is_on_hub:
        raise UserError(f"{source} has no {WEIGHTS_FILE} on the Hugging Face hub.\n{OTHER_WEIGHTS}")
    missing = path / WEIGHTS_FILE if path.is_dir() else path
    raise UserError(f"The weights file {missing} does not exist.")


def read_weights(source: str) -> dict[str, np.ndarray]:
    file = weights_file(source)
    if file.suffix == ".bin":
        return tensors.read_pickled(file)
    if file.suffix != ".json":
        return tensors.read(file)
    shards = sorted(set(json.loads(files.read_text(file))["weight_map"].values()))
    parts = (tensors.read(needed_file(source, shard)) for shard in shards)
    return {name: value for part in parts for name, value in part.items()}


def needed_file(source: str, name: str) -> epath.Path:
    file = _beside_weights(source, name)
    if file is None:
        raise UserError(f"There is no {name} beside the weights {source}. Put it there.")
    return file


def read_json(source: str, name: str) -> dict[str, Any] | None:
    """Reads a file that lies beside the weights. Gives None if there is none."""
    file = _beside_weights(source, name)
    try:
        return dict(json.loads(files.read_text(file))) if file else None
    except (ValueError, TypeError):
        raise UserError(f"{file} is damaged. Get it again.") from None


def stated_normalization(source: str) -> Normalization | None:
    """Reads the mean and deviation from the files that timm or transformers keep by the weights.

    It gives None only if they certainly state none, since a wrong guess would go unnoticed.
    """
    parsers = {
        "config.json": _in_timm,
        "preprocessor_config.json": _in_transformers,
        "open_clip_config.json": _in_open_clip,
    }
    for name, parse in parsers.items():
        file = _beside_weights(source, name)
        if file is None:
            continue
        try:
            stated = parse(json.loads(files.read_text(file)))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise UserError(
                f"{file} is damaged, or lacks the mean or deviation that the weights expect.\n"
                "Get it again, or write both into it, with three numbers each."
            ) from None
        if stated:
            return stated
    return None


def _in_timm(config: dict[str, Any]) -> Normalization | None:
    if not config.keys() & {"pretrained_cfg", "mean", "std"}:
        return None  # transformers has a config.json too, which only describes the network
    stated = config.get("pretrained_cfg", config)
    return _checked(stated["mean"], stated["std"])


def _in_open_clip(config: dict[str, Any]) -> Normalization | None:
    return _in_timm(config.get("preprocess_cfg", {}))


def _in_transformers(config: dict[str, Any]) -> Normalization:
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    white = round(255 * factor, 6)
    if not config.get("do_normalize", True):
        return _checked(0, 1, white)
    return _checked(config["image_mean"], config["image_std"], white)


def _checked(mean: Any, deviation: Any, white: float = 1) -> Normalization:
    """Rescales figures for pixels from 0 to `white` into those for pixels from 0 to 1."""
    mean = np.broadcast_to(np.array(mean, float), 3) / white
    deviation = np.broadcast_to(np.array(deviation, float), 3) / white
    if not (np.isfinite([mean, deviation]).all() and deviation.all()):
        raise ValueError
    return tuple(mean.tolist()), tuple(deviation.tolist())


def _beside_weights(source: str, name: str) -> epath.Path | None:
    """Gives None if there is no such file. A file that is only out of reach is an error."""
    path = files.absolute(source)
    if path.exists() or not _is_hub_name(source):
        file = weights_file(source).parent / name
        return file if file.exists() else None
    return _download(source, name)


def _is_hub_name(source: str) -> bool:
    return not source.endswith(".safetensors") and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def _download(repository: str, name: str) -> epath.Path | None:
    """Gives None if the hub says, or has said before, that the repository has no such file."""
    import huggingface_hub  # slow to import
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return epath.Path(huggingface_hub.hf_hub_download(repository, name))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub's client has many kinds
        if getattr(error, "errno", None) in CANNOT_WRITE:
            raise UserError(
                f"Cannot keep the weights {repository}: {error}.\n"
                "Point HF_HOME at a folder that you can write to."
            ) from None
        cached = huggingface_hub.try_to_load_from_cache(repository, name)
        if cached is huggingface_hub._CACHED_NO_EXIST:  # documented, in spite of its name
            return None
        raise _out_of_reach(repository, name, type(error).__name__) from None


def _out_of_reach(repository: str, name: str, cause: str) -> UserError:
    if name == WEIGHTS_FILE:
        return UserError(
            f"Cannot get the weights {repository} from the Hugging Face hub ({cause}): the name "
            f"is wrong, or the hub is out of reach.\n{OTHER_WEIGHTS}"
        )
    return UserError(
        f"Cannot get {name} of {repository} from the Hugging Face hub ({cause}). It may say how "
        "the weights are to be used.\nTry again with the hub in reach, or set "
        "--config.model.pretrained to a local folder with the weights and their configs."
    )
