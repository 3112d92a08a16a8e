"""`chrf predict` has the questions answered, and writes the answers and their counts."""

import argparse
import contextlib
import functools
import json
import logging
import pathlib
from collections.abc import Iterator

import chrf_jax
from chrf_jax.cli import answers, megadetector, prediction_formats, resumable, runtime
from chrf_jax.cli.answers import Answered, Predict
from chrf_jax.cli.prediction_formats import Format
from chrf_jax.cli.resumable import Resumable
from chrf_jax.cli.tally import Tally
from chrf_jax.data import name_lists, questions
from chrf_jax.data.questions import Questions
from chrf_jax.inference.batching import in_lists_of
from chrf_jax.inference.model import fingerprint
from chrf_jax.reporting import class_folders, counts
from chrf_jax.runs.run import Run
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.progress import image_bar

log = logging.getLogger(__name__)

FORMATS = prediction_formats.FORMATS | {"megadetector": megadetector.as_megadetector}
SUFFIXES = {
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".json": "megadetector",
    ".md": "table",
    ".txt": "table",
}
OPTIONS = "top_k", "decode", "min_confidence", "accuracy"
ANSWERS_AT_ONCE = 8  # are added to a file


def run(flags: argparse.Namespace) -> int:
    """An unreadable photo is named and fails the command, but the others are still answered."""
    stored = Run.open(flags.run)
    asked = questions.read(
        flags.photos, flags.image_column, flags.group_column, flags.group_gap, flags.boxes
    )
    _check(flags, asked)
    options = {key: getattr(flags, key) for key in OPTIONS}
    options["only"] = None if flags.only is None else name_lists.read(flags.only, stored.taxonomy)
    if flags.subjects > 1:
        options["subjects"] = flags.subjects
    format_name = _format_name(flags, asked)
    writer = FORMATS[format_name](asked, stored.taxonomy, bool(stored.calibration))
    tally = Tally()
    to_count = []

    with contextlib.ExitStack() as stack:
        if not stored.is_onnx:
            stack.enter_context(runtime.computing())
        model = chrf_jax.load(flags.run)
        predict: Predict = functools.partial(model.predict, skip_unreadable=True, **options)
        predict([])  # so that a wrong option fails before any output
        if flags.output:
            ours = format_name, chrf_jax.__version__, fingerprint(model)
            job = repr((asked.checksum, asked.group_column, options, ours))
            photo_checksum = functools.partial(answers.checksum_of_range, asked.asked)
            output = stack.enter_context(resumable.opened(flags.output, job, photo_checksum))
            written = _to_file(output, asked, predict, writer)
        else:
            written = _to_stdout(asked, predict, writer)
        for answered in written:
            tally.add(answered)
            if flags.counts or flags.sort:
                to_count += answered.to_count()

    if flags.counts:
        counts.write(counts.count(to_count), flags.counts)
    if flags.sort:
        class_folders.sort(to_count, flags.sort, copy=flags.copy)
    if tally.total or tally.without_box:
        log.info("%s", tally.summary(_things(flags, asked)))
    if tally.unreadable and flags.output:
        count = len(tally.unreadable)
        log.warning("Unreadable photos: %d. Mend them, and give this command again.", count)
    return int(bool(tally.unreadable))


def _check(flags: argparse.Namespace, asked: Questions) -> None:
    """Finds now what would otherwise fail after a long job."""
    if flags.subjects < 1:
        raise UserError(f"--subjects is {flags.subjects}, but must be 1 or more.")
    if flags.subjects > 1 and any(len(question.paths) > 1 for question in asked.asked):
        raise UserError(
            "--subjects answers single photos, so leave out --group_column and --group_gap."
        )
    if flags.copy and not flags.sort:
        raise UserError("--copy needs a folder to copy to, as in --sort=sorted")
    places = [files.absolute(each) for each in (flags.output, flags.counts, flags.sort) if each]
    if len(set(places)) < len(places):
        raise UserError("--output, --counts and --sort each need a name of their own.")
    if flags.counts:
        counts.check_file(flags.counts)
    if flags.sort:
        photos = [path for question in asked.asked for path in question.photos]
        class_folders.check(flags.sort, photos)
        if any(places[-1].is_relative_to(files.absolute(each)) for each in flags.photos):
            raise UserError(
                f"--sort={flags.sort} lies among the photos, which would then be found twice. "
                "Choose a folder beside them."
            )


def _format_name(flags: argparse.Namespace, asked: Questions) -> str:
    suffix = pathlib.PurePath(flags.output or "").suffix.lower()
    if flags.format == "xlsx" and not flags.output:
        raise UserError("A workbook needs a file, as in --output=answers.xlsx")
    if flags.format:
        return flags.format
    if suffix and suffix not in SUFFIXES:
        raise UserError(f"--output must end in {some(SUFFIXES, 9)}, unless you give --format.")
    return SUFFIXES.get(suffix, "csv" if asked.from_table or flags.output else "table")


def _things(flags: argparse.Namespace, asked: Questions) -> str:
    groups = [question.group for question in asked.asked if question.group]
    if groups and len(groups) == len(set(groups)) and flags.subjects == 1:
        return "sightings"
    if any(box for question in asked.asked for box in question.boxes):
        return "boxes"
    return "subjects" if flags.subjects > 1 else "photos"


def _to_stdout(asked: Questions, predict: Predict, writer: Format) -> Iterator[Answered]:
    print(writer.header, end="")
    for answered in answers.of(asked, 0, predict, with_checksums=False):
        print(writer.lines(answered), end="", flush=True)
        yield answered
    if writer.whole:
        print(writer.whole().decode(), end="")


def _to_file(
    output: Resumable, asked: Questions, predict: Predict, writer: Format
) -> Iterator[Answered]:
    """Yields the answers of earlier starts too. They are noted beside the file, whatever it is."""
    start = output.progress.done
    if start:
        log.info("%s has %d of %d answers already.", output.file, start, len(asked.asked))
    if writer.header and not output.progress.size:
        output.add(writer.header, done=0, photos=answers.joined([]))
    noted = (each for note in output.notes() for each in json.loads(note))
    for question, (time, entries) in zip(asked.asked[:start], noted, strict=True):
        answered = Answered(question, asked.folder_of(question), time, entries)
        if writer.whole:
            writer.lines(answered)
        yield answered

    sizes = [len(question.photos) for question in asked.asked]
    new = answers.of(asked, start, predict, with_checksums=True)
    with image_bar("Predicting", sum(sizes), sum(sizes[:start])) as bar:
        for rows in in_lists_of(ANSWERS_AT_ONCE, new):
            text = "".join(map(writer.lines, rows))
            note = json.dumps([(row.time, row.entries) for row in rows])
            output.add(text, len(rows), answers.joined(row.checksums for row in rows), note)
            bar.update(sum(len(row.checksums) for row in rows))
            yield from rows

    if writer.whole and not output.progress.size:
        output.add(writer.whole(), done=0, photos=answers.joined([]))
    log.info("Wrote %s.", output.file)
