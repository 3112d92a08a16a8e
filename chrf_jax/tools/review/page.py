"""Writes the page, in which a person decides on photos and saves the table. It needs no server.

index.html and the pictures can be handed on. Whatever tells of the user's folders, or comes from
their table or their photos' metadata, is in paths.js, without which the page saves a plain table.
"""

import dataclasses
import importlib.resources
import json
import logging
import os
import posixpath
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from etils import epath

from chrf_jax.data import images, rows
from chrf_jax.reporting import blocks, markup
from chrf_jax.reporting.markup import Markup, tag
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review import cards, label_tables, pictures, retraining
from chrf_jax.tools.review.cards import Card
from chrf_jax.tools.review.label_tables import LabelTable
from chrf_jax.tools.review.training_photos import Root
from chrf_jax.utils import files, privacy, threads
from chrf_jax.utils.taxonomy import Names, Taxonomy

log = logging.getLogger(__name__)

PAGE = "index.html"
PATHS_FILE = "paths.js"

Json = dict[str, Any]


class Contents(NamedTuple):
    kind: Literal["review", "audit"]
    run: Run
    data: DataSettings  # under which the labelled photos were read
    taxonomy: Taxonomy
    cards: Sequence[Card]  # those that the page lists, and then those that it only compares with
    order: Sequence[int]  # of those that it lists
    roots: Sequence[Root]
    caveats: Sequence[str] = ()
    findings: Sequence[blocks.Block] = ()


def write(folder: epath.Path, contents: Contents, other_files: Mapping[str, str] = {}) -> None:
    public = _public(contents)
    private = _private(contents, folder)
    # The browser keeps the decisions under this key, so they never land on other photos.
    digests = [card.record.key for card in contents.cards]
    public["key"] = private["key"] = files.checksum(json.dumps([public, digests]).encode())
    texts = {
        **other_files,
        PATHS_FILE: f"window.withWholePaths = {json.dumps(private)};\n",
        PAGE: _html(contents, public),
    }
    # A file's name need not be valid text.
    encoded = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    with files.filling(folder, [pictures.FOLDER, *encoded]):
        settings = contents.run.settings.images
        pictures.write(folder / pictures.FOLDER, contents.cards, set(contents.order), settings)
        for name, content in encoded.items():
            files.write_bytes(folder / name, content)
    log.info("Open %s", folder / PAGE)


def _html(contents: Contents, public: Json) -> str:
    caveats = [tag("p", caveat, class_="fault") for caveat in contents.caveats]
    body = (
        markup.asset("tools/review/page.html"),
        tag("template", caveats, id="caveats"),
        tag("template", blocks.as_html(contents.findings), id="findings"),
        markup.for_script(public, "data"),
        tag("script", src=PATHS_FILE),
        _script(),
    )
    return markup.page(contents.kind.title(), body, "tools/review/page.css")


def _script() -> list[Markup]:
    """Browsers load no module from a file:// address, so an import map holds each one's text."""
    folder = importlib.resources.files("chrf_jax") / "tools/review/script"
    imports = {}
    for file in folder.iterdir():
        source = file.read_text("utf-8").replace('from "./', 'from "review/')
        imports[f"review/{file.name}"] = f"data:text/javascript,{urllib.parse.quote(source)}"
    import_map = Markup(json.dumps({"imports": imports}, sort_keys=True))
    start = Markup('import "review/main.js";')
    return [tag("script", import_map, type="importmap"), tag("script", start, type="module")]


def _public(contents: Contents) -> Json:
    """Classes are given by their numbers, and a card leaves out what is empty."""
    lineages = [lineage for level in contents.taxonomy.lineages for lineage in level]
    others = [card.label for card in contents.cards]
    others += [names for card in contents.cards for names, _ in card.guesses]
    for names in dict.fromkeys(others):
        lineages += [names[:end] for end in range(1, len(names) + 1)]
    classes = {names: number for number, names in enumerate(dict.fromkeys([(), *lineages]))}

    listed = [_anonymous(card) for card in contents.cards[: len(contents.order)]]
    paths = _short_paths(listed)
    photos = [_photo(card, classes) for card in contents.cards]
    for photo, card, path in zip(photos, listed, paths, strict=False):
        photo |= {"path": path, "sighting": card.record.group}
    levels = contents.taxonomy.levels
    plain_table = label_tables.listing(listed, paths, levels)
    flags = retraining.flags_as_first_root(plain_table, DataSettings())
    root = {"table": _table(plain_table, listed), "flags": flags}
    return {
        "kind": contents.kind,
        "calibrated": contents.kind == "audit" or bool(contents.run.calibration),
        "levels": levels,
        "classes": list(classes),
        "photos": [{key: value for key, value in photo.items() if value} for photo in photos],
        "order": list(contents.order),
        "training": {"command": "chrf train --config=fast", "roots": [root]},
    }


def _photo(card: Card, classes: Mapping[Names, int]) -> Json:
    return {
        "label": classes[card.label],
        "leftOut": card.left_out,
        "split": card.split,
        "guesses": [(classes[names], share and round(share, 3)) for names, share in card.guesses],
        "answer": classes[card.answer],
        "suggestion": classes[card.suggestion],
        "apart": card.is_apart,
        "doubtful": card.doubtful,
        "unknown": card.unknown,
        "looksEmpty": card.looks_empty,
        "likelyWrong": card.likely_wrong,
        "duplicates": card.duplicates,
        "similar": list(card.similar),
    }


def _anonymous(card: Card) -> Card:
    """A group's name can be a place or a time."""
    group = card.record.group
    masked = group and f"s{files.checksum(group.encode(errors='backslashreplace'))[:12]}"
    return dataclasses.replace(card, record=card.record._replace(group=masked))


def _short_paths(listed: Sequence[Card]) -> list[str]:
    """A table of these finds its photos once it lies in their folder."""
    ids = [card.record.photo_id.removeprefix(f"{card.record.source + 1}:") for card in listed]
    short = privacy.shortened(ids)
    return [short[each] for each in ids]


def _private(contents: Contents, folder: epath.Path) -> Json:
    listed = contents.cards[: len(contents.order)]
    folders = [posixpath.dirname(cards.whole_path(card.record)) for card in listed]
    shared = len(os.path.commonprefix([each.split("/") for each in set(folders)]))
    times = threads.ahead(lambda card: images.time_taken(card.record.image), listed, threads.CORES)
    roots = []
    for root in contents.roots:
        is_prepared = any(cards.is_prepared(entry.record) for entry in root.table.entries)
        # A new table goes beside the page's folder, which a user removes to write the page again.
        home = (root.table.original or folder).parent
        roots.append(
            {
                "path": root.path,
                "reviewed": root.is_reviewed,
                "home": "" if is_prepared else str(home),
                "table": _table(root.table, contents.cards),
                "flags": retraining.flags_as_first_root(root.table, contents.data),
            }
        )
    command = retraining.start(contents.run, contents.data, contents.roots[0])
    return {
        "folders": ["/".join(each.split("/")[shared:]) for each in folders],
        "days": [time.date().isoformat() if time else "" for time in times],
        "training": {"command": command, "roots": roots},
    }


def _table(table: LabelTable, every: Sequence[Card]) -> Json:
    numbers = {cards.subject_of(card.record): number for number, card in enumerate(every)}
    places = {line: place for place, line in enumerate(table.spelt.rows)}
    return {
        "rows": list(table.spelt.rows.values()),
        "separator": table.spelt.separator,
        "lineEnd": table.spelt.line_end,
        "suffix": ".tsv" if str(table.original).lower().endswith(".tsv") else ".csv",
        "levels": list(map(table.place_of, table.columns.levels)),
        "decidedBy": table.place_of(rows.DECIDED_BY),
        "leftOut": table.place_of(rows.LEFT_OUT),
        "entries": [
            (places[entry.line], numbers[entry.subject], entry.state, entry.guess_statuses)
            for entry in table.entries
            if entry.subject in numbers
        ],
    }
