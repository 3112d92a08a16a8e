"""`chrf predict`"""

import argparse
import functools
import logging
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.progress import image_bar
from chrf_jax.commands import answer_formats, runtime
from chrf_jax.commands.resumable import Resumable
from chrf_jax.data import downloads, images, questions
from chrf_jax.data.questions import Question
from chrf_jax.model import Model
from chrf_jax.runs.folder import Run

log = logging.getLogger(__name__)

PHOTOS_AT_ONCE = 8
SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".md": "table", ".txt": "table"}
OPTIONS = "top_k", "decode", "min_confidence", "accuracy"


def run(flags: argparse.Namespace) -> int:
    """An unreadable photo is named and fails the command, but the others are still answered."""
    opened = Run.open(flags.run)
    given = questions.read(flags.photos, flags.image_column, flags.group_column)
    options = {key: getattr(flags, key) for key in OPTIONS}
    options["only"] = None if flags.only is None else questions.names(flags.only, opened.taxonomy)
    suffix = pathlib.PurePath(flags.output or "").suffix.lower()
    kind = flags.format or SUFFIXES.get(suffix)
    if suffix and not kind:
        raise UserError(f"--output must end in {some(SUFFIXES)}, unless you give --format.")
    kind = kind or ("csv" if given.from_table or flags.output else "table")
    with runtime.computing():
        model = Model(flags.run)
        model.predict([], **options)  # a wrong option fails before any output
        shown = answer_formats.FORMATS[kind](given, opened.taxonomy)
        answer = functools.partial(_answers, model, options, given.group_column is not None)
        if flags.output:
            job = (
                given,
                options,
                kind,
                opened.provenance,
                opened.settings.essentials(),
                model._trained.step,
            )
            return _to_file(Resumable(flags.output, repr(job)), given.asked, answer, shown)
        print(shown.header, end="")
        failures = 0
        for chunk in _chunks(given.asked):
            answers, failed = answer(chunk)
            print("".join(map(shown.lines, chunk, answers)), end="", flush=True)
            failures += failed
    return int(failures > 0)


def _to_file(
    output: Resumable,
    asked: Sequence[Question],
    answer: Callable[..., Any],
    shown: answer_formats.Format,
) -> int:
    if output.done:
        log.info("%s has %d of %d answers already.", output.file, output.done, len(asked))
    if output.is_empty:
        output.add(shown.header, 0, 0)
    total, done = (sum(len(each.paths) for each in part) for part in (asked, asked[: output.done]))
    with image_bar("Predicting", total, done) as bar:
        for chunk in _chunks(asked[output.done :]):
            answers, failed = answer(chunk)
            output.add("".join(map(shown.lines, chunk, answers)), len(chunk), failed)
            bar.update(sum(len(each.paths) for each in chunk))
    log.info("Wrote %s.", output.file)
    if output.failures:
        log.warning(
            "Unreadable photos: %d. To try them all again, delete that file.", output.failures
        )
    return int(output.failures > 0)


def _chunks(asked: Sequence[Question]) -> Iterator[list[Question]]:
    """Whole questions whose photos fill whole batches, or many batches."""
    chunk, photos = [], 0
    for question in asked:
        chunk.append(question)
        photos += len(question.paths)
        if photos % PHOTOS_AT_ONCE == 0 or photos > 8 * PHOTOS_AT_ONCE:
            yield chunk
            chunk, photos = [], 0
    if chunk:
        yield chunk


def _answers(
    model: Model, options: dict[str, Any], grouped: bool, chunk: Sequence[Question]
) -> tuple[list[dict[str, Any] | None], int]:
    """An answer for each question, None if it has no readable photo, and a count of failures."""
    read: list[tuple[int, str]] = []

    def decoded() -> Iterator[Image.Image]:
        for number, question in enumerate(chunk):
            for path in question.paths:
                try:
                    if downloads.is_url(path):
                        raise UserError(f"{path} is a web address. Download it first.")
                    image = images.decode(files.absolute(path), model._decoding)
                except UserError as error:
                    log.error("chrf: %s", error)
                else:
                    read.append((number, path))
                    yield image

    # The groups are asked for only after the photos, when it is known which could be read.
    found = model.predict(decoded(), groups=(number for number, _ in read), **options)
    answers: list[dict[str, Any] | None] = [None] * len(chunk)
    for entry in found:
        number = entry.pop("group")
        paths = [path for each, path in read if each == number]
        del entry["paths"]
        answers[number] = entry | {"path": paths[0]} | ({"paths": paths} if grouped else {})
    return answers, sum(len(question.paths) for question in chunk) - len(read)
