"""Answers as a table, CSV, a workbook or lines of JSON. A table's own columns come first."""

import datetime
import decimal
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from chrf_jax.cli.answers import Answered, Entry
from chrf_jax.data.questions import Questions
from chrf_jax.utils import boxes, tables, user_tables, workbooks
from chrf_jax.utils.taxonomy import Taxonomy

NO_ANSWER = "no answer"
OF_THE_PHOTO = "folder", "time"


class Format(NamedTuple):
    """A format that cannot be added to keeps what `lines` is given, and ends with `whole`."""

    header: str
    lines: Callable[[Answered], str]
    whole: Callable[[], bytes] | None = None


def as_jsonl(given: Questions, taxonomy: Taxonomy, calibrated: bool) -> Format:
    titles = [f"{t} ({n + 1})" if t in given.titles[:n] else t for n, t in enumerate(given.titles)]

    def lines(answered: Answered) -> str:
        question = answered.question
        added: Entry = {"folder": answered.folder, "time": answered.time}
        if given.from_table:
            added["row"] = dict(zip(titles, question.cells, strict=True))
        if given.group_column is not None:
            added["group"] = question.cells[given.group_column]
        entries = [entry | added for entry in answered.entries]
        if _has_blank_row(given, answered):
            path = next(iter(question.photos), None)
            entries.append({"path": path, "answer": None, "box": None} | added)
        if given.group_column is None:
            for entry in entries:
                entry.pop("paths", None)
        return "".join(json.dumps(entry) + "\n" for entry in entries)

    return Format("", lines)


def as_csv(given: Questions, taxonomy: Taxonomy, calibrated: bool) -> Format:
    header, rows = _columns(given, taxonomy, calibrated)
    return Format(tables.as_csv([header]), lambda answered: tables.as_csv(rows(answered), True))


def as_xlsx(given: Questions, taxonomy: Taxonomy, calibrated: bool) -> Format:
    header, rows = _columns(given, taxonomy, calibrated)
    body: list[list[object]] = []

    def keep(answered: Answered) -> str:
        body.extend(rows(answered))
        return ""

    return Format("", keep, lambda: workbooks.as_xlsx("answers", header, body))


def _columns(
    given: Questions, taxonomy: Taxonomy, calibrated: bool
) -> tuple[list[str], Callable[[Answered], Iterator[list[object]]]]:
    """Gives the header, and a function that gives the rows."""
    sureness = "probability" if calibrated else "score"
    ours = ["rank"]
    for level in taxonomy.levels:
        ours += level, f"{level}_{sureness}"
    ours += "answer", "answer_level", "lineage", "novelty", "unknown", "box", *OF_THE_PHOTO
    taken = set(map(user_tables.heading, given.titles)) if given.from_table else set()
    for index, name in enumerate(ours):
        prefix = "photo" if index >= len(ours) - len(OF_THE_PHOTO) else "predicted"
        while user_tables.heading(name) in taken:  # such as the user's own `species`
            name = f"{prefix}_{name}"
        ours[index] = name
        taken.add(user_tables.heading(name))

    def of_entry(entry: Entry) -> Iterator[list[object]]:
        given_as = entry["answer"] or {"name": "", "level": ""}
        novelty = "" if entry["novelty"] is None else _fixed(entry["novelty"], 4)
        for rank, guesses in enumerate(_ranks(entry), 1):
            pairs = [(g["name"], _fixed(g[sureness], 6)) if g else ("", "") for g in guesses]
            lineage = max((g["lineage"] for g in guesses if g), key=len)
            yield [
                rank,
                *(cell for pair in pairs for cell in pair),
                *(given_as["name"], given_as["level"], "/".join(lineage)),
                *(novelty, str(entry["unknown"]).lower(), boxes.as_text(entry["box"])),
            ]

    def rows(answered: Answered) -> Iterator[list[object]]:
        time = datetime.datetime.fromisoformat(answered.time) if answered.time else ""
        found = [cells for entry in answered.entries for cells in of_entry(entry)]
        if _has_blank_row(given, answered):
            found.append([""] * (len(ours) - len(OF_THE_PHOTO)))
        for cells in found:
            yield [*answered.question.cells, *cells, answered.folder, time]

    return [*given.titles, *ours], rows


def _fixed(number: float, places: int) -> decimal.Decimal:
    """Gives a number that a CSV file spells with all those places."""
    return decimal.Decimal(f"{number:.{places}f}")


def as_table(given: Questions, taxonomy: Taxonomy, calibrated: bool) -> Format:
    titles = given.titles if given.from_table else ["photo"]
    own = [max(column, key=len) for column in zip(*(q.cells for q in given.asked), strict=True)]
    longest = [max(names, key=len) for names in taxonomy.names]
    header = [*titles, "answer", *taxonomy.levels, "novelty", "box", "time"]

    def shown(guess: dict[str, Any]) -> str:
        sureness = f"{guess['probability']:.1%}" if calibrated else f"(score {guess['score']:.2f})"
        return f"{guess['name']} {sureness}"

    surest = (shown({"name": name, "probability": 1, "score": 1}) for name in longest)
    widest = [*own, max(*longest, NO_ANSWER, key=len), *surest, "1.00 unknown"]
    widest += "0.00 0.00 1.00 1.00", "2000-01-01 00:00:00"

    def rows(answered: Answered, entry: Entry) -> Iterator[list[str]]:
        name = entry["answer"]["name"] if entry["answer"] else NO_ANSWER
        novelty = "" if entry["novelty"] is None else f"{entry['novelty']:.2f}"
        if entry["unknown"]:
            novelty += " unknown"
        box = " ".join(f"{share:.2f}" for share in entry["box"])
        for rank, guesses in enumerate(_ranks(entry)):
            cells = [shown(guess) if guess else "" for guess in guesses]
            if rank:
                yield [*[""] * len(own), "", *cells, "", "", ""]
            else:
                yield [*answered.question.cells, name, *cells, novelty, box, answered.time or ""]

    def text(body: list[list[str]]) -> list[str]:
        return list(tables.markdown_lines([header, *body], [widest]))

    def lines(answered: Answered) -> str:
        body = [row for entry in answered.entries for row in rows(answered, entry)]
        if _has_blank_row(given, answered):
            blanks = [""] * (len(header) - len(own) - 1)
            body.append([*answered.question.cells, *blanks, answered.time or ""])
        return "".join(text(body)[2:])

    return Format("".join(text([])), lines)


def _has_blank_row(given: Questions, answered: Answered) -> bool:
    """A table keeps all its rows, and a photo without a box gets one too."""
    return not answered.entries and (given.from_table or bool(answered.question.empty))


def _ranks(entry: Entry) -> Iterator[list[dict[str, Any] | None]]:
    """Each level's first name, then each level's second; a small level runs out sooner."""
    levels = entry["levels"].values()
    for rank in range(max(map(len, levels))):
        yield [names[rank] if rank < len(names) else None for names in levels]


FORMATS = {"table": as_table, "csv": as_csv, "xlsx": as_xlsx, "jsonl": as_jsonl}
