"""`chrf predict` with boxes, and a season's workbook, counts and class folders."""

import csv
import datetime
import io
import json
import shutil

import openpyxl
import pytest
from PIL import Image
from support import contents

import chrf_jax
from chrf_jax.cli import resumable
from chrf_jax.evaluation import novelty

GALA, BEET = "food/fruit/apple/gala", "food/root/beet"
LEFT, RIGHT = [0.15, 0.3, 0.2, 0.4], [0.65, 0.3, 0.2, 0.4]
# Each photo's classes from left to right, and its time.
SEASON = {
    "cam1/0.png": ([GALA, BEET], "2026:05:30 23:59:50"),
    "cam1/1.png": ([GALA], "2026:05:31 00:00:10"),
    "cam1/2.png": ([GALA], "2026:05:31 08:00:00"),
    "cam2/0.png": ([BEET], "2026:05:31 09:00:00"),
    "cam2/1.png": ([BEET], None),
}
SURE = "--min_confidence=0"


@pytest.fixture(scope="module")
def model(finished):
    return chrf_jax.load(finished("solved"))


@pytest.fixture
def predict(model, command, groceries, tmp_path, monkeypatch):
    """Runs the command beside the folder `season`, with a model that is loaded once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chrf_jax, "load", lambda run: model)
    monkeypatch.setattr(novelty, "UNKNOWN", 2)  # to so tiny a model, any crop is foreign
    for number, (name, (classes, time)) in enumerate(SEASON.items()):
        image = Image.new("RGB", (32 * len(classes), 24))
        for place, folder in enumerate(classes):
            image.paste(Image.open(groceries / folder / f"{number}.png"), (32 * place, 0))
        exif = Image.Exif()
        if time:
            exif[0x0132] = time
        (tmp_path / "season" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "season" / name, exif=exif)
    return lambda *flags, status=0: command("predict", model.run.folder, *flags, status=status)


@pytest.fixture
def detected(tmp_path):
    def detection(box, category="1", conf=0.9):
        return {"category": category, "conf": conf, "bbox": box}

    person = detection(LEFT, "2") | {"classifications": [["77", 0.5]]}
    content = {
        "info": {"format_version": "1.3", "detector": "md_v5a.0.0.pt"},
        "detection_categories": {"1": "animal", "2": "person"},
        "images": [
            {"file": "cam1\\0.png", "detections": [detection(LEFT), detection(RIGHT), person]},
            {"file": "cam1/1.png", "detections": [detection([0.1, 0.1, 0.8, 0.8])]},
            {"file": "cam1/2.png", "detections": [detection(LEFT, conf=0.01)]},
            {"file": "cam2/0.png", "failure": "Failure image access", "detections": None},
        ],
    }
    (tmp_path / "md.json").write_text(json.dumps(content))
    return content


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def laid_out(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*.png"))


def test_each_box_gets_an_answer(predict, detected):
    shown = predict("season", "--boxes=md.json", "--format=csv")
    found = [(row["path"][7:], row["sort"], row["box"]) for row in rows(shown.out)]
    assert found[:4] == [
        ("cam1/0.png", "gala", "0.15 0.3 0.2 0.4"),
        ("cam1/0.png", "beet", "0.65 0.3 0.2 0.4"),
        ("cam1/1.png", "gala", "0.1 0.1 0.8 0.8"),
        ("cam1/2.png", "", ""),
    ]
    assert [name for _, name, _ in found[4:]] == ["beet", "beet"]
    assert "answered without a box (2)" in shown.err
    assert (
        "| 0.65 0.30 0.20 0.40 | 2026-05-30 23:59:50 |" in predict("season", "--boxes=md.json").out
    )


def test_a_tables_boxes_are_used_and_checked_before_any_answer(predict, tmp_path):
    text = "file,xmin,ymin,xmax,ymax\nseason/cam1/0.png,8,6,24,18\nseason/cam1/0.png,40,6,{},18\n"
    (tmp_path / "t.csv").write_text(text.format(56))
    for flags in ["t.csv"], ["season/cam1/0.png", "--boxes=t.csv"]:
        found = list(map(json.loads, predict(*flags, "--format=jsonl").out.splitlines()))
        assert [entry["levels"]["sort"][0]["name"] for entry in found] == ["gala", "beet"]
        assert found[1]["box"] == [0.625, 0.25, 0.25, 0.5] and found[1]["folder"] == "season/cam1"
    (tmp_path / "t.csv").write_text(text.format(90))
    shown = predict("t.csv", status=1)
    assert not shown.out and "t.csv, line 3" in shown.err and "--boxes=none" in shown.err
    assert len(rows(predict("t.csv", "--boxes=none").out)) == 2


@pytest.mark.parametrize(
    ("box", "said"),
    [((5, 5, 20, 20), "outside"), ((0.1, 0.1, 0, 1), "no size"), (0.5, "four"), ("0011", "four")],
)
def test_boxes_from_python_are_checked(model, groceries, box, said):
    with pytest.raises(chrf_jax.UserError, match=rf"boxes\[1\]: .*{said}"):
        model.predict([groceries / GALA / "0.png"] * 2, boxes=[None, box])


def classified(content):
    """Holds it to the format's rules, and gives the best name of each detection by file."""
    assert float(content["info"]["format_version"]) >= 1.3
    names = content["classification_categories"]
    assert names.keys() == content["classification_category_descriptions"].keys()
    assert all(key.isdigit() for key in names | content["detection_categories"])
    found = {}
    for image in content["images"]:
        assert (image["detections"] is None) == ("failure" in image)
        found[image["file"]] = None if "failure" in image else []
        for detection in image["detections"] or ():
            assert detection["category"] in content["detection_categories"]
            assert isinstance(detection["conf"], float) and len(detection["bbox"]) == 4
            guesses = detection.get("classifications", [])
            assert guesses == sorted(guesses, key=lambda guess: -guess[1])
            found[image["file"]].append(names[guesses[0][0]] if guesses else None)
    return found


def test_megadetectors_file_comes_back_with_our_names(predict, detected, tmp_path):
    (tmp_path / "season/cam2/2.png").touch()
    predict("season", "--boxes=md.json", "--output=out.json", "--top_k=2", SURE, status=1)
    content = json.loads((tmp_path / "out.json").read_text())
    assert classified(content) == {
        "cam1\\0.png": ["gala", "beet", None],
        "cam1/1.png": ["gala"],
        "cam1/2.png": [None],
        "cam2/0.png": ["beet"],
        "cam2/1.png": ["beet"],
        "cam2/2.png": None,
    }
    assert content["info"]["detector"] == "md_v5a.0.0.pt"
    assert content["images"][2] == detected["images"][2]
    alone = json.loads(predict("season/cam2", "--format=megadetector", SURE, status=1).out)
    assert classified(alone) == {"0.png": ["beet"], "1.png": ["beet"], "2.png": None}


def test_a_workbook_has_numbers_and_times_and_text_stays_text(predict, tmp_path):
    (tmp_path / "t.csv").write_text("file,note,id,time\nseason/cam1/1.png,=1+1\x01,007,-33.9\n")
    predict("t.csv", "--output=out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    cells = {title.value: cell for title, cell in zip(header, row, strict=True)}
    assert (cells["note"].value, cells["note"].data_type) == ("=1+1\\x01", "s")
    assert [cells[title].value for title in ("id", "time", "sort", "folder", "photo_time")] == [
        *("007", -33.9, "gala", "season/cam1"),
        datetime.datetime(2026, 5, 31, 0, 0, 10),
    ]
    assert 0.5 < cells["sort_probability"].value <= 1


def test_sightings_are_counted_by_folder_and_day(predict, detected, tmp_path):
    predict("season", "--boxes=md.json", "--group_gap=60", "--counts=counts.csv", SURE)
    assert (tmp_path / "counts.csv").read_text().splitlines() == [
        "folder,day,class,level,sightings",
        "season/cam1,2026-05-30,gala,sort,1",
        "season/cam1,2026-05-30,beet,sort,1",
        "season/cam1,2026-05-31,no box,,1",
        "season/cam2,,beet,sort,1",
        "season/cam2,2026-05-31,beet,sort,1",
    ]


def entry(path, *lineage, unknown=False, **more):
    answer = {"level": f"level{len(lineage)}", "lineage": lineage} if lineage else None
    return {"path": str(path), "answer": answer, "unknown": unknown, "box": [0, 0, 1, 1]} | more


def test_a_sighting_counts_once_for_a_class_and_the_undecided_apart():
    entries = [
        *(entry("a/1.jpg", *names) for names in (["Tits", "sp"], ["Tits", "sp"], ["Tits"], [])),
        entry("a/2.jpg", "Crows", "sp", group=0),
        entry("a/3.jpg", "Crows", "sp", group=0),
        *(entry(f"a/{n}.jpg") for n in (4, 5)),
        entry("a/6.jpg", unknown=True),
    ]
    assert {row["class"]: row["sightings"] for row in chrf_jax.count(entries)} == {
        "Crows/sp": 1,
        "Tits/sp": 1,
        "undecided": 2,
        "unknown or empty": 1,
    }


def test_sorting_links_or_copies_and_leaves_the_originals(predict, detected, tmp_path):
    before = contents(tmp_path / "season")
    for flags in [], [], ["--copy"]:
        predict("season", "--boxes=md.json", "--sort=sorted", SURE, *flags)
        assert laid_out(tmp_path / "sorted") == [
            *(f"{GALA}/cam1_{n}.png" for n in (0, 1)),
            *(f"{BEET}/{name}.png" for name in ("cam1_0", "cam2_0", "cam2_1")),
            "no box/cam1_2.png",
        ]
        file = tmp_path / "sorted" / BEET / "cam2_0.png"
        assert file.is_symlink() == (not flags)
        assert file.read_bytes() == before[tmp_path / "season/cam2/0.png"]
    assert contents(tmp_path / "season") == before


def test_sorting_again_follows_new_answers_and_keeps_the_users_moves(tmp_path):
    photos = [tmp_path / name for name in ("a/b_c.png", "a_b/c.png", "d.png")]
    for photo in photos:
        photo.parent.mkdir(exist_ok=True)
        photo.write_text(str(photo))
    out = tmp_path / "out"
    chrf_jax.sort([entry(photo, "..", "x/y") for photo in photos], out, copy=True)
    assert laid_out(out) == ["__/x_y/a_b_c-2.png", "__/x_y/a_b_c.png", "__/x_y/d.png"]
    (out / "__/x_y/d.png").rename(out / "d.png")
    chrf_jax.sort([entry(photos[0]), *(entry(each, "..", "x/y") for each in photos[1:])], out)
    assert laid_out(out) == ["__/x_y/a_b_c-2.png", "d.png", "undecided/a_b_c.png"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--sort=season/sorted"], "among the photos"),
        (["--sort=."], "not an empty folder"),
        (["--counts=mine.csv"], "holds no counts"),
        (["--counts=a.csv", "--output=a.csv"], "a name of their own"),
        (["--format=xlsx"], "needs a file"),
        (["--subjects=0"], "1 or more"),
        (["--subjects=2", "--group_gap=60"], "single photos"),
    ],
)
def test_mistakes_stop_it_before_any_answer(predict, tmp_path, flags, said):
    (tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    before = contents(tmp_path)
    shown = predict("season", *flags, status=1)
    assert said in shown.err and not shown.out and contents(tmp_path) == before


def test_a_photo_may_get_several_answers(predict, model, monkeypatch):
    whole = model.predict

    def in_halves(paths, subjects, groups=(), boxes=None, **options):
        halves = [
            whole(paths, groups=groups, boxes=[b] * len(paths), **options) for b in (LEFT, RIGHT)
        ]
        return [entry for half in halves[:subjects] for entry in half]

    monkeypatch.setattr(model, "predict", in_halves)
    found = rows(predict("season/cam1", "--subjects=2", "--format=csv").out)
    assert [row["sort"] for row in found] == ["gala", "beet", *["gala"] * 4]


def read(file):
    if file.suffix == ".xlsx":
        return list(openpyxl.load_workbook(file).active.values)
    return file.read_text()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json"])
def test_an_interrupted_season_ends_as_an_unbroken_one(
    predict, detected, model, tmp_path, monkeypatch, suffix
):
    def job(name, status=0):
        flags = f"--output={name}{suffix}", f"--counts={name}_counts.xlsx", f"--sort={name}"
        return predict("season", "--boxes=md.json", *flags, status=status).err

    for n in range(3, 9):
        shutil.copy(tmp_path / "season/cam1/1.png", tmp_path / f"season/cam1/{n}.png")
    said = job("whole")
    add = resumable.Resumable.add

    def add_and_stop(output, *arguments, **named):
        add(output, *arguments, **named)
        if output.progress.done:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(resumable.Resumable, "add", add_and_stop)
        job("cut", status=130)
    for done in 8, 12:
        again = job("cut")
        assert f"{done} of 12 answers already" in again
        assert again.partition("It answered")[2] == said.partition("It answered")[2] != ""
        for ending in suffix, "_counts.xlsx":
            assert read(tmp_path / f"cut{ending}") == read(tmp_path / f"whole{ending}")
        assert laid_out(tmp_path / "cut") == laid_out(tmp_path / "whole")
    assert not list(tmp_path.glob("*earlier*"))

    detected["images"][1]["detections"][0]["bbox"] = LEFT
    (tmp_path / "md.json").write_text(json.dumps(detected))
    assert "is not from this model" in job("cut", status=1)


def test_an_edited_workbook_and_earlier_counts_are_kept(predict, tmp_path):
    job = "season", "--output=out.xlsx", "--counts=counts.csv"
    predict(*job)
    first = read(tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    book.active["A2"] = "my note"
    book.save(tmp_path / "out.xlsx")
    (tmp_path / "counts.csv").write_text(read(tmp_path / "counts.csv") + "my note,,,,\n")
    predict(*job)
    assert read(tmp_path / "out.xlsx") == first
    assert read(tmp_path / "out.earlier-1.xlsx")[1][0] == "my note"
    assert "my note" in read(tmp_path / "counts.earlier-1.csv")
