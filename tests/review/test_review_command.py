import itertools
import json
import re
import shutil

import openpyxl
import pytest
from support import contents

from chrf_jax.inference.entries import Scores
from chrf_jax.tools.review import pictures

PHOTOS = "food/fruit/banana/0.png", "food/root/beet/1.png"
ADDED = ["realm", "kind", "plant", "sort", "decided_by", "left_out"]


@pytest.fixture
def photos(groceries, tmp_path):
    """Two photos that the run has not seen under these names."""
    (tmp_path / "new").mkdir()
    for name, photo in zip(("a.png", "b.png"), PHOTOS, strict=True):
        shutil.copy(groceries / photo, tmp_path / "new" / name)
    return tmp_path / "new"


def reviewed_table(folder):
    private = json.loads((folder / "paths.js").read_text().partition(" = ")[2].rstrip(";\n"))
    return private["training"]["roots"][-1]["table"]


def page_data(folder):
    return json.loads(
        re.search(r'id="data">(.*?)</script>', (folder / "index.html").read_text())[1]
    )


def test_a_folder_gets_the_answers_of_predict(finished, photos, command, tmp_path):
    run, output = finished("solved"), tmp_path / "review"
    shutil.copy(photos / "a.png", photos / "copy.png")
    (photos / "broken.png").write_text("no picture")
    before = contents(photos)
    shown = command("review", run, photos, f"--output={output}")
    assert "Photos to review: 3." in shown.out and "broken.png" in shown.err
    assert contents(photos) == before

    data = page_data(output)
    listed = data["photos"][:3]
    assert [photo.get("duplicates") for photo in listed] == [1, None, 1]
    predicted = command("predict", run, photos, "--format=jsonl", "--top_k=3", status=1).out
    for photo, entry in zip(listed, map(json.loads, predicted.splitlines()), strict=True):
        assert entry["path"].endswith(photo["path"])
        best = entry["levels"]["sort"][0]
        assert data["classes"][photo["suggestion"]] == best["lineage"]
        assert photo["guesses"][0][1] == pytest.approx(best["probability"], abs=0.02)
        assert data["photos"][photo["similar"][0]]["label"] == photo["suggestion"]
        assert all((output / f"pictures/{number}.jpg").exists() for number in photo["similar"])


@pytest.mark.slow
def test_an_empty_frame_comes_last_and_is_not_named(
    finished, photos, command, tmp_path, monkeypatch
):
    verdicts = itertools.chain([True], itertools.repeat(False))
    scores_of = Scores.of

    def with_first_empty(*arguments, **options):
        return scores_of(*arguments, **options)._replace(shows_nothing=next(verdicts))

    monkeypatch.setattr(Scores, "of", with_first_empty)
    shown = command("review", finished("solved"), photos, f"--output={tmp_path / 'review'}")
    assert "Photos that look empty: 1." in shown.out
    data = page_data(tmp_path / "review")
    empty = data["photos"][0]
    assert data["order"] == [1, 0] and "answer" not in empty
    assert data["classes"][empty["suggestion"]] == ["empty"] * 4


@pytest.mark.parametrize(
    "name, content",
    [
        ("r.csv", '"","file","note"\n"1","a.png","x, ""y""\nz"\n\n"2","b.png",NA'),
        ("excel.csv", "sep=;\r\nTitle;;\r\n\r\n;file; Count \r\n;a.png;1,5\r\n;b.png;007\r\n"),
        ("gbif.tsv", 'file\tnote\na.png\t5" long\nb.png\t"so called\n'),
        ("joined.csv", "file,note\na.png,x\nfile,note\nb.png\n"),
    ],
)
@pytest.mark.slow
def test_a_table_keeps_its_spelling(name, content, finished, photos, command, tmp_path):
    (photos / name).write_bytes(content.encode())
    command("review", finished("solved"), photos / name, f"--output={tmp_path / 'review'}")
    table = reviewed_table(tmp_path / "review")
    separator = table["separator"]
    first = min(table["levels"])
    assert [row[first:] for row in table["rows"] if "file" in "".join(row)][-1] == ADDED
    kept = table["lineEnd"].join(separator.join(row[:first]) for row in table["rows"])
    assert kept.rstrip(",") == content.rstrip()
    for (place, *_), photo in zip(table["entries"], ("a.png", "b.png"), strict=True):
        assert photo in "".join(table["rows"][place])


@pytest.mark.slow
def test_a_workbook_with_labels_and_guesses(finished, photos, command, tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ("file", "Sort", "Status", "Note"),
        ("a.png", "BANANA", "validated", "@home"),
        ("b.png", "gala", "predicted", -3.5),
    ):
        book.active.append(row)
    book.save(photos / "survey.xlsx")
    shown = command(
        "review", finished("solved"), photos / "survey.xlsx", f"--output={tmp_path}/out"
    )
    assert "Photos to review: 1." in shown.out
    table = reviewed_table(tmp_path / "out")
    assert table["rows"][1:] == [
        ["a.png", "BANANA", "validated", "'@home", "food", "fruit", "banana", "", ""],
        ["b.png", "gala", "predicted", "-3.5", "food", "fruit", "apple", "", ""],
    ]
    assert table["entries"] == [[1, 0, "labelled", []], [2, 1, "guessed", [2]]]


@pytest.mark.slow
def test_mistakes_are_named_and_a_second_try_works(
    finished, photos, command, tmp_path, monkeypatch
):
    run, output = finished("solved"), f"--output={tmp_path / 'review'}"

    def fault(*arguments):
        return command("review", run, *arguments, status=1).err

    assert "not an empty folder" in fault(photos, f"--output={photos}")
    assert "need a table" in fault(photos, output, "--group_column=site")
    assert "by itself" in fault(photos, tmp_path / "a.csv", output)
    assert "missing" in fault(tmp_path / "absent.jpg", output)
    assert "does not exist" in fault(photos, output, f"--data={tmp_path / 'absent'}")

    def fill_the_disk(folder, *_):
        folder.mkdir()
        (folder / "0.jpg").touch()
        raise OSError("No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(pictures, "write", fill_the_disk)
        assert "No space" in fault(photos, output)
    command("review", run, photos, output)
    assert (tmp_path / "review/pictures/0.jpg").stat().st_size
