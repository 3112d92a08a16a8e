"""Downloads and unpacks archives into the cache."""

import hashlib
import http.client
import logging
import os
import pathlib
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from etils import epath
from tqdm import tqdm

from chrf_jax.base import files
from chrf_jax.base.errors import UserError

log = logging.getLogger(__name__)

MAX_BYTES = 500 * 10**9  # unpacked
MAX_FILES = 2_000_000
# zipfile raises RuntimeError for a password, or a kind of compression that it lacks.
FAULTS = tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError

Member = TypeVar("Member", tarfile.TarInfo, zipfile.ZipInfo)


class Download(NamedTuple):
    url: str
    sha256: str | None


def download(name: str, source: Download) -> epath.Path:
    """Gives the folder that the archive unpacks to."""

    def fill(folder: pathlib.Path) -> None:
        archive = folder / "download.tar.gz"
        log.info("Downloading %s into %s", source.url, folder.parent)
        try:
            _fetch(source, archive)
        except (OSError, http.client.HTTPException) as error:
            raise UserError(
                f"Cannot download {source.url}: {error}\n"
                "Try again, or get the archive yourself and pass it as --config.data.root."
            ) from None
        _extract(epath.Path(archive), folder)
        archive.unlink()

    return files.cached(f"data/{name}", fill)


def unpack(archive: epath.Path) -> epath.Path:
    """Gives a folder with the content of a tar or zip file."""
    stat = archive.stat()
    key = hashlib.sha256(f"{archive} {stat.length} {stat.mtime}".encode()).hexdigest()[:12]
    return files.cached(f"data/unpacked-{key}", lambda folder: _extract(archive, folder))


def _fetch(source: Download, target: pathlib.Path) -> None:
    digest = hashlib.sha256()
    request = urllib.request.Request(source.url, headers={"User-Agent": "chrf_jax"})
    with urllib.request.urlopen(request, timeout=60) as response, target.open("wb") as file:
        size = response.length
        with tqdm(total=size, unit="B", unit_scale=True) as bar:
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                bar.update(file.write(chunk))
        if size and file.tell() < size:
            raise OSError(f"the connection ended after {file.tell()} of {size} bytes")
    if source.sha256 and digest.hexdigest() != source.sha256:
        raise OSError(f"the checksum is {digest.hexdigest()}, not {source.sha256}")


def _extract(archive: epath.Path, folder: pathlib.Path) -> None:
    log.info("Unpacking %s", archive)
    try:
        with archive.open("rb") as file:
            if archive.suffix.lower() == ".zip":
                # macOS writes names in UTF-8 without saying so.
                with zipfile.ZipFile(file, metadata_encoding="utf-8") as zipped:
                    members = list(_within_limits(zipped.infolist(), archive, folder))
                    zipped.extractall(folder, members)  # keeps all names inside the folder
                return
            with tarfile.open(fileobj=file) as tar:
                _untar(tar, _within_limits(tar, archive, folder), folder.resolve())
                while tar.fileobj.read(1 << 20):  # gzip checks its sum only at the very end
                    pass
    except UnicodeDecodeError:
        raise UserError(f"The names in {archive} are not UTF-8. Unpack it yourself.") from None
    except FAULTS as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"Cannot unpack {archive} as a tar or zip archive: {cause}.") from None


def _untar(tar: tarfile.TarFile, members: Iterable[tarfile.TarInfo], folder: pathlib.Path) -> None:
    """Writes nothing outside the folder. `extractall` can promise that only from Python 3.11.4."""

    def inside(path: pathlib.Path | str, name: str) -> pathlib.Path:
        if not (path := pathlib.Path(os.path.normpath(path))).is_relative_to(folder):
            raise tarfile.TarError(f"{name} leads outside the archive")
        return path

    symlinks = {}
    for member in members:
        target = inside(folder / member.name.lstrip("/"), member.name)
        (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
        if member.issym():
            symlinks[target] = member
        elif member.islnk():
            if (source := inside(folder / member.linkname, member.name)) != target:
                target.unlink(missing_ok=True)
                os.link(source, target)
        elif member.isdev():
            raise tarfile.TarError(f"{member.name} is a device or a pipe")
        elif content := tar.extractfile(member):
            target.unlink(missing_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
    # Last, so that nothing is written through one, and checked once they can no longer change.
    for target, member in symlinks.items():
        target.symlink_to(member.linkname)
    for target, member in symlinks.items():
        inside(os.path.realpath(target, strict=target.exists()), member.name)


def _within_limits(
    members: Iterable[Member], archive: epath.Path, folder: pathlib.Path
) -> Iterator[Member]:
    """Goes by the sizes that the archive states, so it stops before they are written."""
    free, size = shutil.disk_usage(folder).free, 0
    for count, member in enumerate(members, 1):
        size += member.size if isinstance(member, tarfile.TarInfo) else member.file_size
        if size > MAX_BYTES or count > MAX_FILES:
            raise UserError(
                f"{archive} unpacks to more than the limit of {MAX_BYTES // 10**9} GB or "
                f"{MAX_FILES:,} files. If that is right, unpack it yourself."
            )
        if size > free:
            raise UserError(
                f"{archive} unpacks to more than the {free / 1e9:.1f} GB that are free in "
                f"{files.cache_folder()}. Make room, or set CHRF_CACHE to another disk."
            )
        yield member
