"""`chrf predict` with tables, sightings, lists of names, and a file that resumes."""

import contextlib
import csv
import io
import json
import os
import shutil

import jax
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose
from support import variables_of

import chrf_jax
from chrf_jax.cli import resumable
from chrf_jax.data import name_lists
from chrf_jax.inference import entries
from chrf_jax.runs import checkpoints
from chrf_jax.runs.run import Run
from chrf_jax.utils.taxonomy import Taxonomy

GALA, BEET = "food/fruit/apple/gala", "food/root/beet"


@pytest.fixture
def run(finished):
    return finished("solved")


@pytest.fixture(scope="module")
def model(finished):
    return chrf_jax.load(finished("solved"))


@pytest.fixture
def table(groceries, tmp_path):
    shutil.copytree(groceries / "food", tmp_path / "food")
    (tmp_path / "t.csv").write_text(
        f"Survey 2026\n\nTrip;File;Sort;Note\nt1;{GALA}/0.png;mine;=1+1\nt2;{BEET}/0.png;;-33.9\n"
        f"t1;{GALA}/1.png;mine;b\n;{BEET}/1.png;;\n;gone.png;;c\n"
    )
    return tmp_path / "t.csv"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def sorts(entry):
    return {guess["name"]: guess["probability"] for guess in entry["levels"]["sort"]}


def test_a_table_keeps_its_rows_and_columns(run, table, command):
    shown = command("predict", run, table, status=1)
    found = rows(shown.out)
    assert (
        list(found[0])[:4] == ["Trip", "File", "Sort", "Note"] and "gone.png: missing" in shown.err
    )
    assert [row["Note"] for row in found] == ["'=1+1", "-33.9", "b", "", "c"]
    assert [row["predicted_sort"] for row in found] == ["gala", "beet", "gala", "beet", ""]
    assert found[0]["lineage"] == GALA and 0 <= float(found[0]["novelty"]) <= 1
    assert "| t2 " in command("predict", run, table, "--format=table", status=1).out


def test_a_sighting_gets_the_mean_of_its_photos(run, model, table, command):
    out = command(
        "predict", run, table, "--group_column=trip", "--format=jsonl", "--top_k=5", status=1
    ).out
    first, *others = map(json.loads, out.splitlines())
    assert [entry["group"] for entry in (first, *others)] == ["t1", "t2", "", ""]
    assert first["row"]["Note"] == "=1+1; b" and others[-1]["answer"] is None
    apart = [sorts(entry) for entry in model.predict(first["paths"], top_k=5)]
    assert sorts(first) == pytest.approx(
        {n: (apart[0][n] + apart[1][n]) / 2 for n in apart[0]}, abs=1e-5
    )

    photos = [*first["paths"], table.parent / BEET / "0.png"]
    assert [e["paths"] for e in model.predict(photos, groups=np.array([7, 7, 8]))] == [
        first["paths"],
        [str(photos[2])],
    ]
    with pytest.raises(chrf_jax.UserError, match="3 photos, but groups has 2"):
        model.predict(photos, groups=[7, 7])


def test_answers_keep_to_a_list_and_are_conditional_on_it(run, model, groceries, command):
    photo = groceries / GALA / "0.png"
    free = sorts(model.predict(photo, top_k=5)[0])
    shown = command(
        "predict",
        run,
        photo,
        "--only=ROOT, Banana,banan,Turdus merula",
        "--top_k=5",
        "--format=jsonl",
    )
    kept = {name: free[name] for name in ("banana", "beet", "rare")}
    expected = {name: p / sum(kept.values()) for name, p in kept.items()}
    assert sorts(json.loads(shown.out)) == pytest.approx(expected, rel=1e-3)
    assert "banan (did you mean banana?), Turdus merula" in shown.err and "conditional" in shown.err
    assert "none of these names" in command("predict", run, photo, "--only=emu", status=1).err
    (entry,) = model.predict(photo, only="beet", decode="independent", top_k=3)
    assert_allclose(list(sorts(entry).values()), [1])


BIRDS = Taxonomy(
    ("family", "species"),
    (
        ("Tits", "Great_tit"),
        ("Tits", "Blue tit"),
        ("Crows", "Jay, Eurasian"),
        ("Crows", "sp."),
        ("Tits", "sp."),
    ),
)


@pytest.mark.parametrize(
    "text",
    [
        'great tit\n\n"Jay, Eurasian"\nEmu\n',
        "Great tit\r\nJay, Eurasian\r\nEmu\r\n",
        "Kent\n\nFamily;Species;Seen\nTits;Great tit;3\nCrows;Jay, Eurasian;1\nRatites;Emu;0\n",
    ],
)
def test_a_list_as_people_save_it(text, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    names = name_lists.read(str(tmp_path / "list.csv"), BIRDS)
    assert names[1:] == ["Jay, Eurasian", "Emu"]
    assert entries.allowed_by(names, BIRDS).tolist() == [True, False, True, False, False]


def test_a_checklists_species_are_read_though_more_of_its_families_are_known(tmp_path):
    for header in "family,species\n", "":
        (tmp_path / "list.csv").write_text(f"{header}Tits,Blue tit\nCrows,Rook\n")
        assert name_lists.read(str(tmp_path / "list.csv"), BIRDS) == ["Blue tit", "Rook"]


def test_photos_that_failed_at_the_end_are_tried_again(run, table, command, tmp_path):
    job = "predict", run, table, f"--output={tmp_path / 'out.csv'}"
    (tmp_path / "gone.png").touch()
    command(*job, status=1)
    shutil.copy(tmp_path / BEET / "0.png", tmp_path / "gone.png")
    command(*job)
    assert [row["answer"] for row in rows((tmp_path / "out.csv").read_text())][3:] == ["beet"] * 2
    assert "must end in" in command(*job, "--output=out.ods", status=1).err


def test_a_lineage_picks_one_of_two_namesakes():
    assert [entries.allowed_by([n], BIRDS).sum() for n in ("sp.", "crows/sp.")] == [2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_job_resumes_from_wherever_it_was_cut(run, groceries, command, tmp_path, name):
    file = tmp_path / name
    job = "predict", run, groceries / "food/fruit", "--top_k=2"
    whole = command(*job, f"--format={name[4:]}").out.encode()
    command(*job, f"--output={file}")
    for kept in len(whole), len(whole) // 2, 3:
        assert file.read_bytes() == whole
        file.write_bytes(whole[:kept])
        assert ("answers already" in command(*job, f"--output={file}").err) == (kept > 3)

    assert "is not from" in command(*job, "--top_k=1", f"--output={file}", status=1).err
    file.write_bytes(whole.replace(b"gala", b"GALA"))
    assert "has been edited" in command(*job, f"--output={file}", status=1).err
    assert b"GALA" in file.read_bytes()


@pytest.fixture
def card(groceries, tmp_path):
    """Ten photos of one size in bytes, as a camera numbers them."""
    (tmp_path / "card").mkdir()
    for n in range(10):
        content = (groceries / GALA / f"{n}.png").read_bytes()
        (tmp_path / f"card/{n}.png").write_bytes(content.ljust(50_000))
    return tmp_path / "card"


def test_a_replaced_photo_gets_a_new_answer_and_the_old_is_kept(run, groceries, card, command):
    file, photo = card.parent / "out.csv", card / "9.png"
    job = "predict", run, card, f"--output={file}"
    command(*job)
    first, before = file.read_text(), photo.stat()
    command(*job)
    assert file.read_text() == first and not list(card.parent.glob("*earlier*"))

    photo.write_bytes((groceries / BEET / "0.png").read_bytes().ljust(50_000))
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert photo.stat().st_size == before.st_size
    said = command(*job).err
    assert [row["sort"] for row in rows(file.read_text())] == ["gala"] * 9 + ["beet"]
    assert "8 of 10 answers already" in said and "out.earlier-1.csv" in said
    assert (card.parent / "out.earlier-1.csv").read_text() == first


def test_rows_that_a_user_has_added_are_not_lost(run, card, command):
    file = card.parent / "out.csv"
    for number in 1, 2:
        command("predict", run, card, f"--output={file}")
        file.write_text(file.read_text() + f"my note {number}\n")
    command("predict", run, card, f"--output={file}")
    for number in 1, 2:
        assert (card.parent / f"out.earlier-{number}.csv").read_text().endswith(f"note {number}\n")


@pytest.mark.parametrize("change", ["weights", "calibration"])
def test_another_model_in_the_same_folder_adds_nothing(run, card, command, change):
    run = shutil.copytree(run, card.parent / "run")
    job = "predict", run, card, f"--output={card.parent / 'out.csv'}"
    command(*job)
    if change == "weights":
        doubled = jax.tree.map(lambda x: 2 * jax.numpy.asarray(x), variables_of(run))
        shutil.rmtree(run / "checkpoints")
        with contextlib.closing(checkpoints.Writer(epath.Path(run))) as writer:
            writer.save(1, doubled, doubled)
    else:
        Run.open(run).write({"calibration.json": (run / "calibration.json").read_bytes() + b" "})
    assert "is not from this model" in command(*job, status=1).err


def test_two_commands_cannot_write_one_file(run, card, command, monkeypatch):
    file, link = card.parent / "out.csv", card.parent / "link.csv"
    link.symlink_to(file)
    add, refusals = resumable.Resumable.add, []

    def add_and_start_another(*arguments, **named):
        add(*arguments, **named)
        monkeypatch.undo()
        refusals.append(command("predict", run, card, f"--output={link}", status=1).err)

    monkeypatch.setattr(resumable.Resumable, "add", add_and_start_another)
    command("predict", run, card, f"--output={file}")
    assert "Another command is writing" in refusals[0] and len(rows(file.read_text())) == 10


def test_an_accuracy_that_so_few_photos_cannot_promise(run, groceries, command):
    assert "To promise 99%" in command("predict", run, groceries / BEET, "--accuracy=0.99").err
    shown = command("eval", run, "--accuracy=0.8")
    assert "for 80% right answers" in shown.out and "To promise" not in shown.err
