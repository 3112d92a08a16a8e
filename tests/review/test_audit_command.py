import csv
import pathlib
import shutil
import subprocess
from collections import Counter

import pytest
from groceries import FOLDERS
from selenium.webdriver import Keys

from chrf_jax.data import sources
from chrf_jax.data.options import Options
from chrf_jax.main import main
from chrf_jax.utils import tables

STORED = pathlib.Path(__file__).parents[1] / "format_1"
ODD = '</script><img src=x onerror="document.title=1">, é'
GALA, GRANNY = ("fruit", "apple", "gala"), ("fruit", "apple", "=granny")
BEET, BANANA = ("root", ODD, ODD), ("fruit", "banana", "banana")
NAMES = [GALA, GRANNY, BANANA, BEET, ("root", "rare", "rare"), ("fruit", "apple")]
MOVED = {  # as labelled, and in truth
    "food/fruit/apple/=granny/3.png": (BEET, GRANNY),
    "food/root/beet/14.png": (BANANA, BEET),
    "copy.png": (GALA, BANANA),
}


def rows(file):
    with open(file, encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream, restval=""))


def read(table, options=None):
    dataset = sources.open_dataset("own", str(table), options=options)
    return {
        str(record.image): (split, record.group, dataset.taxonomy.path(record.labels))
        for split, records in dataset.splits.items()
        for record in records
    }


@pytest.fixture(scope="module")
def audited(finished, groceries, tmp_path_factory):
    """A table with wrong labels, a copy and a class that the run lacks, and its audit."""
    folder = tmp_path_factory.mktemp("audited") / "data"
    shutil.copytree(groceries, folder)
    shutil.copy(folder / "food/fruit/banana/0.png", folder / "copy.png")
    table = [("file", "split", "seq_id", "kind", "plant", "sort"), ("copy.png", "test", "", *GALA)]
    for (name, (_, count)), names in zip(FOLDERS.items(), NAMES, strict=True):
        for n in range(count):
            path, group = f"{name}/{n}.png", f"={name}" if n in (5, 6) else ""
            given = MOVED.get(path, [names])[0]
            table.append((path, "test" if n > 11 else "train", group, *given))
    (folder / "labels.csv").write_text(tables.as_csv(table), "utf-8")
    flags = f"--data={folder / 'labels.csv'}", f"--output={folder.parent / 'audit'}"
    assert main(["audit", str(finished("fast")), *flags]) == 0
    return folder, folder.parent / "audit"


def test_the_tables_name_what_was_spoilt(audited):
    data, audit = audited
    suspects = rows(audit / "suspects.csv")
    assert list(suspects[0])[:4] == ["path", "label", "suggestion", "score"]
    assert {row["path"]: row["suggestion"] for row in suspects[:3]} == {
        str(data / "food/fruit/apple/=granny/3.png"): "'=granny",
        str(data / "food/root/beet/14.png"): ODD,
        str(data / "copy.png"): "banana",
    }
    scores = [float(row["score"]) for row in suspects]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 64  # all but the only photo of its class
    first, second, *_ = rows(audit / "duplicates.csv")
    assert {first["id"], second["id"]} == {"copy.png", "food/fruit/banana/0.png"}
    assert first["two_names"] == first["exact_copy"] == "true"
    assert [(r["label"], r["photos"]) for r in rows(audit / "small_classes.csv")] == [("rare", "1")]


@pytest.mark.slow
def test_a_person_decides_reloads_and_saves_their_own_table(audited, page):
    data, audit = audited
    page.open(audit)
    suspects = [page.card(place) for place in range(3)]
    assert {suspect["path"] for suspect in suspects} == set(MOVED)
    for suspect in suspects:
        given, truth = MOVED[suspect["path"]]
        assert suspect["state"] == f"Label likely wrong: {given[-1]}"
        assert suspect["suggested"] == truth[-1]
    assert page.driver.title == "Audit"

    page.press("ara")
    page.driver.refresh()
    assert page.text("#progress") == "3 of 65 photos decided"
    (saved,) = page.save()

    original = rows(data / "labels.csv")
    expected = {row["file"]: row | {"decided_by": "", "left_out": ""} for row in original}
    for suspect in suspects:
        expected[suspect["path"]]["decided_by"] = "person"
    for suspect in suspects[::2]:
        kind, plant, sort = MOVED[suspect["path"]][1]
        sort = sort.replace("=granny", "'=granny")
        expected[suspect["path"]] |= {"kind": kind, "plant": plant, "sort": sort}
    assert rows(saved) == list(expected.values())


@pytest.mark.slow
def test_a_page_that_was_handed_on_saves_a_table_for_the_datas_folder(audited, page, tmp_path):
    data, audit = audited
    handed_on = shutil.copytree(audit, tmp_path / "page", ignore=shutil.ignore_patterns("*.js"))
    page.open(handed_on)
    (saved,) = page.save()
    assert "Move the table into the folder" in page.text("#where-it-goes")
    copy = shutil.copytree(data, tmp_path / "copy")
    ours = read(shutil.move(saved, copy))
    theirs = read(copy / "labels.csv", Options(levels=("kind", "plant", "sort")))
    assert ours.keys() == theirs.keys()
    for path, (split, group, names) in theirs.items():
        assert ours[path][::2] == (split, names)
        assert bool(ours[path][1]) == bool(group)


@pytest.mark.slow
def test_a_merge_in_an_audit_of_folders_is_trained_on(finished, page, command, tmp_path):
    command("audit", finished("solved"), f"--output={tmp_path / 'audit'}")
    page.open(tmp_path / "audit")
    page.press("m", "rare", Keys.ENTER, "beet", Keys.ENTER)
    page.save()
    dataset = page.pasted_training_reads()
    photos = Counter(dataset.taxonomy.path(record.labels)[-1] for record in dataset.records())
    assert photos == {"gala": 15, "=granny": 15, "banana": 15, "beet": 16, "apple": 3}


@pytest.mark.parametrize(
    "run, data, warns", [("export", "prepared", False), ("acnet", "photos", True)]
)
@pytest.mark.slow
def test_version_1_is_audited(run, data, warns, command, tmp_path, monkeypatch):
    for archive in "stored.tar.xz", "more.tar.xz":
        subprocess.run(["tar", "-xf", STORED / archive, "-C", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    shown = command("audit", run, f"--data={data}", "--output=audit")
    suspects = rows(tmp_path / "audit/suspects.csv")
    assert f" of {len(suspects)}." in shown.out
    assert suspects and all((tmp_path / "photos" / row["path"]).exists() for row in suspects)
    assert ("memorised" in shown.err) == warns
    knows_no_place = '"home": ""' in (tmp_path / "audit/paths.js").read_text("utf-8")
    assert knows_no_place == (data == "prepared")


def test_mistakes_are_named(finished, groceries, audited, command, tmp_path):
    run, output = finished("fast"), f"--output={tmp_path / 'audit'}"
    assert "not an empty folder" in command("audit", run, f"--output={audited[1]}", status=1).err
    assert "0 or more" in command("audit", run, output, "--suspects=-1", status=1).err
    shutil.copytree(groceries / "food/root/beet", tmp_path / "one/beet")
    assert "one class" in command("audit", run, output, f"--data={tmp_path / 'one'}", status=1).err
    assert not (tmp_path / "audit").exists()
