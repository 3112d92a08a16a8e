"""Paths, local or gs://, and writes that are never seen half done."""

import contextlib
import functools
import hashlib
import itertools
import os
import pathlib
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from etils import epath
from etils.epath.backend import fsspec_backend

from chrf_jax.utils.errors import UserError

UNFINISHED = ".chrf-unfinished"  # lists the files of a folder while they are being written
PARTIAL = re.compile(r"\..+\.[0-9a-f]{32}\.partial")  # as `write_bytes` names its drafts


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    """Expands a path. All that a user gives come through here, so a bucket's faults show early."""
    if not is_remote(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    bucket = re.match(r"gs://[^/]+", os.fspath(path))
    if not bucket:
        raise UserError(f"{path} is neither a local path nor of the form gs://BUCKET/NAME.")
    _check_bucket(bucket[0])
    return epath.Path(path)


@functools.cache
def _check_bucket(bucket: str) -> None:
    with _bucket_access(f"read {bucket}"):
        try:
            _bucket_client().ls(bucket, max_results=1)
        except FileNotFoundError:
            raise UserError(f"There is no bucket {bucket}. Check its name, or create it.") from None


def _bucket_client() -> Any:
    """Gives the gcsfs client behind every gs:// path, Orbax's and JAX's too, set up for us."""
    client = fsspec_backend.fs("gs://")
    # It would keep listings for ever, and not see what another host writes or removes.
    client.dircache.use_listings_cache = False
    client.invalidate_cache()
    # Objects need no folders. Making one in an empty bucket would take storage.buckets.get.
    client.makedirs = lambda path, exist_ok=False: None
    return client


@contextlib.contextmanager
def _bucket_access(action: str) -> Iterator[None]:
    from gcsfs.retry import HttpError

    try:
        yield
    except (OSError, ValueError, HttpError) as error:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise UserError(
            f"Cannot {action}: {cause}.\nCheck the network, `gcloud auth application-default "
            "login`, and that the account has the role Storage Object User."
        ) from None


def read_text(path: epath.Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        raise UserError(f"{path} is missing.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def write_text(path: epath.Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: epath.Path, content: bytes) -> None:
    if is_remote(path):  # an object appears whole or not at all
        with _bucket_access(f"write {path}"):
            path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")  # writers may race
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        partial.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def name_for_earlier(file: epath.Path) -> epath.Path:
    """Gives a free name under which to keep a file that is about to change."""
    names = (f"{file.stem}.earlier-{number}{file.suffix}" for number in itertools.count(1))
    return next(path for path in map(file.with_name, names) if not path.exists())


def cannot_write(path: epath.PathLike, error: OSError) -> UserError:
    cure = "\nPoint CHRF_CACHE at a folder that you can write to." if in_cache(path) else ""
    return UserError(f"Cannot write {path}: {error.strerror}.{cure}")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def empty_output(path: epath.PathLike) -> epath.Path:
    """Checks that the folder is absent or empty, so that nothing of the user's is overwritten."""
    folder = absolute(path)
    if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - _unfinished(folder)):
        raise UserError(f"{folder} is not an empty folder. Remove it, or choose another --output.")
    return folder


def write_folder(folder: epath.Path, contents: Mapping[str, bytes]) -> None:
    """Writes the files in order."""
    with filling(folder, contents):
        for name, content in contents.items():
            write_bytes(folder / name, content)


@contextlib.contextmanager
def filling(folder: epath.Path, names: Iterable[str]) -> Iterator[None]:
    """Notes what is to be written. If that is cut short, a second try may replace what it left."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in _unfinished(folder) - {folder / UNFINISHED}:
        if file.is_dir():
            file.rmtree()
        else:
            file.unlink()
    write_text(folder / UNFINISHED, "\n".join(names))
    yield
    (folder / UNFINISHED).unlink()


def _unfinished(folder: epath.Path) -> set[epath.Path]:
    """The files that an interrupted `filling` has left."""
    note = folder / UNFINISHED
    names = [UNFINISHED, *(read_text(note).splitlines() if note.exists() else [])]
    return {file for file in folder.iterdir() if file.name in names or PARTIAL.fullmatch(file.name)}


def cache_folder() -> pathlib.Path:
    return pathlib.Path(absolute(os.environ.get("CHRF_CACHE") or "~/.cache/chrf_jax"))


def in_cache(path: epath.PathLike) -> bool:
    """Tells whether the path is in the cache, or is a folder to be made on the way to it."""
    cache = cache_folder()
    path = pathlib.Path(path)
    return path.is_relative_to(cache) or (cache.is_relative_to(path) and not path.is_dir())


def cached(name: str, fill: Callable[[pathlib.Path], None]) -> epath.Path:
    """Gives a folder in the cache, which one process fills once."""
    from filelock import FileLock  # predicting does without it

    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = pathlib.Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                for file in filter(pathlib.Path.is_file, partial.rglob("*")):
                    with file.open("rb" if os.name == "posix" else "ab") as written:
                        os.fsync(written.fileno())
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return epath.Path(folder)
