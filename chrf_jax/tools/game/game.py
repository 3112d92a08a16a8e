"""Writes a game: chooses test photos and questions, and puts them into a page."""

import dataclasses
import logging
import random
from collections.abc import Mapping

from chrf_jax.data import splits
from chrf_jax.data.dataset import Record
from chrf_jax.inference import held_out
from chrf_jax.reporting.blocks import Block, Text
from chrf_jax.runs.run import Run
from chrf_jax.settings import schema
from chrf_jax.settings.data import DataSettings
from chrf_jax.settings.keys import under
from chrf_jax.tools.game import page, questions
from chrf_jax.training.request import Request
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Taxonomy

log = logging.getLogger(__name__)

PAGE = "index.html"


@dataclasses.dataclass(frozen=True)
class Options:
    run: str | None  # whose test photos and taxonomy are taken
    data: str | None  # the photos, if there is no run or they are not its own
    overrides: Mapping[str, str]  # settings for reading the data, without a run
    count: int  # of photos
    choices: int  # the most names that a question offers
    seed: int
    looks: str  # clicks or tracker


def write_game(output: str, options: Options) -> list[Block]:
    """Writes index.html, and gives a text for the terminal."""
    if not options.run and not options.data:
        raise UserError("Name a RUN, for its test photos, or give --data=PATH.")
    if options.count < 1:
        raise UserError(f"--count is {options.count}, but must be 1 or more.")
    if not 2 <= options.choices <= 9:
        raise UserError(f"--choices is {options.choices}, but must be from 2 to 9.")
    folder = files.empty_output(output)

    run = Run.open(options.run) if options.run else None
    test_photos, taxonomy = _test_photos(run, options)
    rng = random.Random(options.seed)
    photos = questions.stratified_sample(test_photos, options.count, rng)
    asked = list(questions.questions(photos, taxonomy, options.choices, rng))
    if not asked:
        raise UserError("The data has no test photo whose name could be taken for another.")

    settings = run.settings.images if run else None
    text = page.page(photos, asked, taxonomy.levels, options.looks, settings)
    folder.mkdir(parents=True, exist_ok=True)
    files.write_text(folder / PAGE, text)
    log.info("Open %s", folder / PAGE)
    summary = (
        f"The game asks {len(asked):,} questions on {len(photos):,} test photos. Each player saves "
        "a CSV file at the end.\nTo set their answers beside a model's, give each file to "
        "chrf explain as --gaze=FILE."
    )
    return [Text(summary)]


def _test_photos(run: Run | None, options: Options) -> tuple[list[Record], Taxonomy]:
    if run:
        found = splits.found_for(run.training_data, options.data)
        dataset = splits.matched(run.training_data, found)
        return held_out.photos(run, found, dataset), dataset.taxonomy
    # Without a run, the data is split as a `fast` run would split it.
    request = Request.of("fast", {"data.root": options.data, **options.overrides})
    settings = schema.read(DataSettings, under("data", request.values))
    dataset = splits.for_training(settings, ["test"])
    return dataset.splits["test"], dataset.taxonomy
