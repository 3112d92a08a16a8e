"""Builds the game as one page that needs no other file, no server and no network."""

import json
import re
from collections.abc import Sequence
from typing import Any

from chrf_jax.data import images
from chrf_jax.data.dataset import Record
from chrf_jax.reporting import markup
from chrf_jax.reporting.markup import Content, tag
from chrf_jax.settings.parts import ImageSettings
from chrf_jax.tools.game.questions import Question
from chrf_jax.utils import files, privacy, tables

SIDE = 1024  # pixels
# In shares of a photo's longer side:
SPOT = 1 / 10  # the radius of the sharp spot
BLUR = 1 / 50  # the standard deviation of the blur
# The columns of a saved game. The script adds the cells after the question's, in this order.
QUESTION_COLUMNS = "img_id", "hierarchy", "label", "choices"
ANSWER_COLUMNS = "answer", "player", "looks", "seconds"
SHOWING_COLUMNS = "start", "end", "left", "top", "width", "height", "blur"
CLICK_COLUMNS = "x", "y", "click"
HEADER = QUESTION_COLUMNS + ANSWER_COLUMNS + SHOWING_COLUMNS + CLICK_COLUMNS
UNNAMED_LEVEL = r"level[ _]?\d+|label"  # as class folders give
INTRODUCTION = "You will name the same photos several times, from broad groups down to exact kinds."
RULES = {
    "clicks": "Each photo is blurred. Click or tap where you want to see it sharp, as often as you "
    "need, and then choose its name. By keyboard: the arrows move the ring, Space sharpens, and a "
    "digit chooses.",
    "tracker": "Start the eye tracker's recording on this computer. The game fills the screen. "
    "Look at each photo, and choose its name by a click or by its digit.",
}


def page(
    photos: Sequence[Record],
    questions: Sequence[Question],
    levels: Sequence[str],
    looks: str,
    settings: ImageSettings | None,
) -> str:
    """Gives the page. With a run's settings, it shows the photos as that run decodes them."""
    game = {
        "looks": looks,
        "spot": SPOT,
        "blur": BLUR,
        "header": _as_csv(HEADER),
        "photos": [_photo(record, settings) for record in photos],
        "questions": [_question(each, photos[each.photo], levels) for each in questions],
    }
    game["key"] = files.checksum(json.dumps(game).encode())
    body = (
        tag("main", _between_questions(looks), id="rest"),
        tag("main", _question_screen(looks), id="question", hidden=""),
        markup.for_script(game, "game"),
        tag("script", markup.asset("tools/game/page.js")),
    )
    return markup.page("Name the photo", body, "tools/game/page.css")


def _between_questions(looks: str) -> Content:
    return (
        tag("h1", "Name the photo"),
        tag("p", INTRODUCTION),
        tag("p", RULES[looks]),
        tag("p", id="progress", role="status"),
        tag("button", id="play"),
        tag("button", "Save the answers", id="save"),
        tag("button", "Next player", id="again"),
        tag("p", "Your answers stay in this browser until you save them.", id="kept"),
    )


def _question_screen(looks: str) -> Content:
    opaque = tag("feComponentTransfer", tag("feFuncA", type="discrete", tableValues=1))
    picture = [
        tag("filter", tag("feGaussianBlur", id="strength"), opaque, id="blur"),
        tag("clipPath", tag("rect", id="frame"), id="whole"),
        tag("clipPath", tag("circle", id="spot"), id="sharp"),
    ]
    if looks == "clicks":  # a sharp spot lies over a blurred copy
        picture.append(tag("image", filter="url(#blur)", clip_path="url(#whole)"))
        picture.append(tag("image", clip_path="url(#sharp)"))
    else:
        picture.append(tag("image"))
    picture.append(tag("circle", id="ring"))
    heading = tag("h2", id="asked", aria_live="polite")
    return (
        tag("header", heading, tag("button", "Pause", id="pause")),
        tag("svg", picture, id="photo", tabindex=0, role="img", aria_label="The photo to name"),
        tag("div", id="choices"),
    )


def _question(question: Question, photo: Record, levels: Sequence[str]) -> dict[str, Any]:
    """Adds the question's and each answer's finished CSV, which the script has only to join."""
    choices = json.dumps(question.choices, ensure_ascii=False)
    cells = privacy.masked(photo.id), question.level, question.label, choices
    answers = [_as_csv([name]) for name in question.choices]
    asks_for = _in_words(question.level, levels)
    return question._asdict() | {"cells": _as_csv(cells), "answers": answers, "asksFor": asks_for}


def _in_words(level: str, levels: Sequence[str]) -> str:
    """Gives a level's name or, if that would tell a player nothing, its place in the tree."""
    if not re.fullmatch(UNNAMED_LEVEL, level, re.IGNORECASE):
        return level
    if level == levels[-1]:
        return "exact kind"
    return "broad group" if level == levels[0] else "narrower group"


def _as_csv(cells: Sequence[str]) -> str:
    return tables.as_csv([cells]).removesuffix("\n")


def _photo(record: Record, settings: ImageSettings | None) -> dict[str, Any]:
    file = record.image
    image = images.as_a_run_sees(file, settings) if settings else images.decode(file)
    image.thumbnail((SIDE, SIDE))
    return {"source": markup.jpeg(image, 90), "size": image.size}
