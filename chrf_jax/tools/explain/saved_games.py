"""Reads the files that the game saves, and joins an eye tracker's samples to them by the clock."""

import dataclasses
import datetime
import itertools
import json
import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chrf_jax.tools.explain import gaze
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.user_tables import Table

log = logging.getLogger(__name__)

PLACE_COLUMNS = "left", "top", "width", "height", "blur"  # of the photo on the screen
# Unix time has about nine digits of seconds, which tells its unit.
UNITS_A_SECOND = 1, 1e3, 1e6, 1e9
EARLIEST = 1e9
LATEST = 1e10
LONGEST_GAP = 2  # seconds without a sample, which is more than a blink or a fixation takes

Question = tuple[str, ...]  # its player, photo and level


class Answer(NamedTuple):
    photo: str
    level: str
    label: str
    choices: list[str]
    right: bool
    player: str
    seconds: float
    lacks_samples: bool  # the tracker missed all or part of the question


class Games(NamedTuple):
    """All that the players of some saved games did."""

    looks: str  # clicks or tracker
    answers: list[Answer]
    points: list[gaze.Point]  # from 0 to 1 in the photo
    blurs: dict[str, np.ndarray]  # by photo, in the same units

    def renamed(self, ids: Mapping[str, str]) -> "Games":
        """ids: each photo's own id, by the masked one that the game's page has for it."""
        return self._replace(
            answers=[each._replace(photo=ids.get(each.photo, each.photo)) for each in self.answers],
            points=[each._replace(photo=ids.get(each.photo, each.photo)) for each in self.points],
            blurs={ids.get(photo, photo): blur for photo, blur in self.blurs.items()},
        )

    def counts(self) -> dict[str, Any]:
        players = {answer.player for answer in self.answers}
        return {
            "looks": self.looks,
            "players": len(players),
            "answers": len(self.answers),
            "lacking_samples": sum(answer.lacks_samples for answer in self.answers),
        }


def is_saved_game(table: Table) -> bool:
    return {"choices", "player", "looks"} <= set(table.header)


def read(games: Sequence[Table], trackers: Sequence[Table]) -> Games:
    looks = _kind_of_looks(games, trackers)
    answers: dict[Question, Answer] = {}
    table_of_player: dict[str, Table] = {}
    points = []
    blurs = {}
    for saved, tracker in itertools.zip_longest(games, trackers):
        table = _without_repeats(saved)
        # A row holds one click, or stands for all the tracker's samples of its time.
        if tracker:
            on_screen, missed = _samples(table, tracker)
        else:
            on_screen, missed = list(gaze.numbers(table, "xy")[:, None]), set()

        for answer in _answers(table, missed):
            earlier = table_of_player.setdefault(answer.player, table)
            if earlier is not table:
                raise UserError(f"{earlier} and {table} are one game. Give only one of them.")
            answers[answer.player, answer.photo, answer.level] = answer

        rows = table.select(gaze.KEY_COLUMNS)
        places = gaze.numbers(table, PLACE_COLUMNS)
        for (line, (photo, level)), place, xy in zip(rows, places, on_screen, strict=True):
            corner, size, blur = np.split(place, [2, 4])
            if not (np.isfinite(place).all() and (size > 0).all() and blur > 0):
                raise UserError(f"{table.place(line)}: the photo's place is not as it was saved.")
            blurs[photo] = blur / size
            without_blinks = xy[np.isfinite(xy).all(1)]
            for x, y in (without_blinks - corner) / size:
                points.append(gaze.Point(photo, level, x, y))
    return Games(looks, list(answers.values()), points, blurs)


def _kind_of_looks(games: Sequence[Table], trackers: Sequence[Table]) -> str:
    """Gives `clicks` or `tracker`, once it has checked that the files go together."""
    if not games or not all(map(is_saved_game, games)):
        raise UserError("With a saved game or --gaze_tracker, every --gaze must be a saved game.")
    kinds: set[str] = set()
    for table in games:
        kinds.update(table.column("looks"))
    kinds &= {"clicks", "tracker"}
    if not kinds:
        raise UserError(f"{games[0]} has no answers.")
    if len(kinds) > 1:
        raise UserError("Clicks are not gaze, so explain those games and a tracker's apart.")
    (kind,) = kinds
    if trackers and (kind != "tracker" or len(trackers) != len(games)):
        raise UserError("Give one --gaze_tracker for each --gaze, of a game with --looks=tracker.")
    if kind == "tracker" and not trackers:
        log.warning("To see where people looked, add the tracker's samples as --gaze_tracker.")
    return kind


def _without_repeats(table: Table) -> Table:
    """Drops the rows that a later save repeats, and gives the rest in one order, however sorted."""
    columns = ["player", "start", *gaze.KEY_COLUMNS, "x", "y"]
    is_numbered = "click" in table.header  # which alone tells two clicks on one spot apart
    if is_numbered:
        columns.append("click")
    keys = (tuple(cells) for _, cells in table.select(columns))
    rows = dict(zip(keys, table.rows, strict=True))
    if not is_numbered and len(rows) < len(table.rows):
        log.warning("%s has no column 'click', so rows that are alike count as one.", table)
    return dataclasses.replace(table, rows=[rows[key] for key in sorted(rows)])


def _answers(table: Table, missed: Collection[Question]) -> Iterator[Answer]:
    rows = table.select([*gaze.KEY_COLUMNS, "label", "choices", "answer", "player"])
    durations = gaze.numbers(table, ["seconds"])[:, 0]
    for (line, cells), seconds in zip(rows, durations, strict=True):
        photo, level, label, choices_as_json, answer, player = cells
        try:
            choices = [str(name) for name in json.loads(choices_as_json)]
        except (ValueError, TypeError):
            choices = []
        if label not in choices or answer not in choices or not 0 <= seconds < math.inf:
            raise UserError(f"{table.place(line)}: the answer is not as the game saved it.")
        lacks_samples = (player, photo, level) in missed
        yield Answer(photo, level, label, choices, answer == label, player, seconds, lacks_samples)


def _samples(game: Table, tracker: Table) -> tuple[list[np.ndarray], set[Question]]:
    """Gives the tracker's x and y during each row of the game, and the questions that it missed."""
    times = _times(tracker, "timestamp" if "timestamp" in tracker.header else "time")
    xy = gaze.numbers(tracker, "xy")
    starts = _times(game, "start")
    ends = _times(game, "end")
    gaze.check_pixels(tracker, xy)
    found = [xy[(start <= times) & (times < end)] for start, end in zip(starts, ends, strict=True)]
    played = _span(np.append(starts, ends))
    if not any(map(len, found)):
        raise UserError(
            f"No sample of {tracker} ({_span(times)}) falls within the questions of {game} "
            f"({played}). Both need the same clock."
        )

    questions = [tuple(cells) for _, cells in game.select(["player", *gaze.KEY_COLUMNS])]
    missed = _missed(questions, starts, ends, times[np.isfinite(xy).all(1)])
    if missed:
        log.warning(
            "%s (%s) misses all or part of %d of the %d questions of %s (%s).",
            *(tracker, _span(times), len(missed), len(set(questions)), game, played),
        )
    return found, missed


def _missed(
    questions: Sequence[Question], starts: np.ndarray, ends: np.ndarray, times: np.ndarray
) -> set[Question]:
    """Finds the questions that have no sample, or a long gap. One may be shown several times."""
    unsampled = set(questions)
    with_gaps = set()
    for question, start, end in zip(questions, starts, ends, strict=True):
        within = np.sort(times[(start <= times) & (times < end)])
        if len(within):
            unsampled.discard(question)
        if np.diff(within, prepend=start, append=end).max() > LONGEST_GAP:
            with_gaps.add(question)
    return unsampled | with_gaps


def _times(table: Table, column: str) -> np.ndarray:
    return np.array([_seconds(cell, table.place(line)) for line, (cell,) in table.select([column])])


def _seconds(cell: str, place: str) -> float:
    """Reads Unix time in any usual unit, or a date. A date without a zone is in this computer's."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        try:
            return datetime.datetime.fromisoformat(cell).timestamp()
        except ValueError:
            number = math.nan
    plausible = [number / units for units in UNITS_A_SECOND if EARLIEST < number / units < LATEST]
    is_rounded = "e" in cell.lower() and len(cell) < 16  # as a spreadsheet's 1.79844E+12
    if not plausible or is_rounded:
        raise UserError(
            f"{place}: '{cell[:40]}' is not a time by the clock. Give Unix time "
            "with all its digits, or a date such as 2030-01-31T14:05:09.250."
        )
    return plausible[0]


def _span(times: np.ndarray) -> str:
    first = datetime.datetime.fromtimestamp(times.min())
    last = datetime.datetime.fromtimestamp(times.max())
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S}"
