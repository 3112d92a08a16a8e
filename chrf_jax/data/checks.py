"""Decodes and hashes every photo once, so that bad ones are named before anything compiles."""

import json
import logging
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from etils import epath
from tqdm import tqdm

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.progress import image_bar
from chrf_jax.data import images, prepared
from chrf_jax.data.dataset import Dataset, ImageFile

log = logging.getLogger(__name__)

CHUNK = 16  # photos a task: a task for each would cost more than a small photo does
NAMED_IN_MESSAGE = 10
PHOTOS_WORTH_A_BAR = 200

Sound = dict[str, tuple[int, str]]  # by stamp: the size and digest of a photo that decoded


def checked(dataset: Dataset, root: epath.Path, skip_unreadable: bool = False) -> Dataset:
    """Fills in each record's size and digest. The cache remembers them for each `root`."""
    memory = (
        epath.Path(files.cache_folder()) / "data" / f"checked-{files.checksum(bytes(root))}.json"
    )
    sound = _recall(memory)
    photos = [record.image for record in dataset.records()]
    remote = files.is_remote(root)
    with ThreadPoolExecutor(32 if remote else min(os.cpu_count() or 1, 8)) as pool:
        stamps = list(pool.map(_stamp, photos) if remote else map(_stamp, photos))
        new = {stamp: p for stamp, p in zip(stamps, photos, strict=True) if stamp not in sound}
        try:
            faults = _check(new, sound, pool) if new else {}
        finally:  # an interrupted pass keeps what it has learnt
            pool.shutdown(cancel_futures=True)
            if new:
                _remember(memory, {stamp: sound[stamp] for stamp in stamps if stamp in sound})
    if faults:
        cure = "Replace or remove them."
        report("Unreadable photos", faults, memory.with_suffix(".txt"), cure, skip_unreadable)
    facts = map(sound.get, stamps)
    splits = {
        split: [r._replace(byte_count=f[0], digest=f[1]) for r in records if (f := next(facts))]
        for split, records in dataset.splits.items()
    }
    return dataset.with_splits(**splits)


def _stamp(photo: ImageFile) -> str:
    """Tells photos apart, and changes when one does."""
    if isinstance(photo, prepared.Photo):
        return f"{photo} {photo.state}"
    path = str(photo)
    try:
        if files.is_remote(path):
            remote = epath.Path(path).stat()
            return f"{path} {remote.length} {remote.mtime}"
        local = os.stat(path)  # epath's times are whole seconds
        return f"{path} {local.st_size} {local.st_mtime_ns}"
    except (OSError, ValueError):  # reading it will name the cause
        return path


def _check(photos: dict[str, ImageFile], sound: Sound, pool: ThreadPoolExecutor) -> dict[str, str]:
    """Adds to `sound`, and gives the fault of each other photo."""
    faults = {}

    def check(stamps: list[str]) -> int:
        for stamp in stamps:
            try:
                content = images.read(photos[stamp])
                images.from_bytes(content, side=1)
                sound[stamp] = len(content), files.checksum(content)
            except images.Unreadable as fault:
                faults[str(photos[stamp])] = str(fault)
        return len(stamps)

    stamps = list(photos)
    brief = len(stamps) < PHOTOS_WORTH_A_BAR
    with tqdm(disable=True) if brief else image_bar("Checking photos", len(stamps)) as bar:
        for count in pool.map(check, (stamps[i : i + CHUNK] for i in range(0, len(stamps), CHUNK))):
            bar.update(count)
    return faults


def _recall(memory: epath.Path) -> Sound:
    try:
        return json.loads(memory.read_bytes())
    except (OSError, ValueError):  # absent or cut short, so all is checked again
        return {}


def _remember(memory: epath.Path, sound: Sound) -> None:
    memory.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(memory, json.dumps(sound))


def report(what: str, faults: dict[str, str], listing: epath.Path, cure: str, skip: bool) -> None:
    """Names the photos by cause, and lists them in a file. Unless `skip`, stops the run."""
    by_cause = defaultdict(list)
    for photo, cause in sorted(faults.items()):
        by_cause[cause].append(photo)
    causes = "; ".join(f"{why}: {some(names, NAMED_IN_MESSAGE)}" for why, names in by_cause.items())
    lines = "".join(f"{photo}\t{why}\n" for photo, why in sorted(faults.items()))
    files.write_bytes(listing, lines.encode(errors="backslashreplace"))
    if not skip:
        raise UserError(
            f"{what} ({len(faults)}), {causes}.\n{cure} {listing} lists them all, and "
            "--config.data.skip_unreadable=true leaves them out."
        )
    log.warning(
        "Leaving out %s (%d), %s. %s lists them all.", what.lower(), len(faults), causes, listing
    )
