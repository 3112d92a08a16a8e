"""A photo keeps its side of the split. Several roots, and sightings from EXIF times."""

import datetime
import random
import shutil

import pytest
from own_data import (
    classes,
    configured,
    for_training,
    names,
    opened,
    sizes,
    training_data_of,
    write_folders,
    write_labelled,
)
from PIL import ExifTags, Image

from chrf_jax import UserError
from chrf_jax.data import questions, splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.utils.taxonomy import Taxonomy

TREE = Taxonomy(("sort",), tuple((str(n),) for n in range(5)))


def sides(dataset):
    return {r.digest: split for split, records in dataset.splits.items() for r in records}


def split(records, **data):
    found = Dataset(TREE, {"train": records})
    return splits.made(found, configured("", validation_share=0.2, **data), {})


def photos(rng, count, burst=1):
    """So many groups of each class."""
    return [
        Record(f"{rng.random()}", None, (label,), 0, f"{rng.random()}", group * (burst > 1))
        for label in range(5)
        for group in [f"{rng.random()}" for _ in range(count)]
        for _ in range(burst)
    ]


@pytest.mark.parametrize("burst", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_photo_keeps_its_side_when_photos_are_added(seed, burst):
    rng = random.Random(seed)
    old, new = photos(rng, 40, burst), photos(rng, 100, burst)
    renamed = [record._replace(id=f"moved/{record.id}") for record in old]
    merged = split(rng.sample(renamed + new, len(old + new)))
    assert sides(split(old)).items() <= sides(merged).items()
    shares = {name: count / len(old + new) for name, count in sizes(merged).items()}
    assert shares == pytest.approx({"train": 0.64, "val": 0.16, "test": 0.2}, abs=0.05)


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("seed", range(10))
def test_a_small_class_trains_and_is_tested_and_a_further_root_moves_nothing(seed, count):
    rng = random.Random(seed)
    old = photos(rng, count)
    before = split(old)
    assert before.paths("train") == before.paths("test") == set(TREE.paths)
    further = [record._replace(source=1) for record in photos(rng, 9)]
    assert sides(before).items() <= sides(split(old + further)).items()


def test_a_folder_keeps_its_split_when_it_moves_or_is_merged(tmp_path):
    old = write_folders(tmp_path / "old", {"fox": 8, "hare": 8})
    before = sides(for_training(old))
    new = write_labelled(tmp_path / "new/t.csv", "file,label", [f"{n}.png,Fox" for n in range(4)])
    moved = shutil.move(old, tmp_path / "moved")
    for file in moved.glob("*/*"):
        file.rename(file.with_stem(f"2023_{file.stem}"))
    run, merged = training_data_of(f"{moved},{new}")
    assert before.items() <= sides(merged).items() and classes(merged) == {"fox": 12, "hare": 8}
    assert splits.for_run(run, None) == merged


def test_several_roots_may_repeat_paths_and_lack_levels(tmp_path):
    rows = ["0.jpg,Fruit,Gala,x", "1.jpg,Root,Beet,x", "2.jpg,Milk,,x", "3.jpg,Root,Beet,x"]
    old = write_labelled(tmp_path / "a,b/t.csv", "file,kind,sort,note", rows)
    assert len(names(opened(old))) == 4
    old = shutil.move(old.parent, tmp_path / "old") / "t.csv"
    more = write_labelled(tmp_path / "more/t.csv", "path,sort,colour", ["0.jpg,beet,red"])
    folders = write_folders(tmp_path / "folders", {"Gala": 1, "milk": 1})
    again = write_labelled(
        tmp_path / "old/again.csv", "file,kind,sort", ["3.jpg,Fruit,Gala", "1.jpg,Root,"]
    )
    dataset = opened(f"{old},{more},{folders},{again}")
    assert classes(dataset) == {"Fruit/Gala": 2, "Root/Beet": 2, "Milk/Milk": 2}
    assert dataset.reading.left_out == {"photos of several classes": ["3.jpg"]}


def test_without_a_test_share_every_photo_is_learnt(tmp_path):
    write_folders(tmp_path, {"train/a": 3, "train/b": 3, "test/a": 2})
    assert sizes(for_training(tmp_path, test_share=0)) == {"train": 8}
    assert sizes(for_training(tmp_path, test_share=0, split_by="path")) == {"train": 6, "test": 2}


def write_timed(root, seconds):
    """seconds: by path, from noon. None is a photo without a time."""
    for number, (path, second) in enumerate(seconds.items()):
        exif = Image.Exif()
        if second is not None:
            time = datetime.datetime(2025, 5, 1, 12) + datetime.timedelta(seconds=second)
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %T}"
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (20 * number, 0, 0)).save(root / path, exif=exif)
    return root


def test_a_gap_makes_sightings_in_training_and_in_predicting(tmp_path):
    seconds = {"a/3.jpg": 0, "a/1.jpg": 60, "a/2.jpg": 120, "a/4.jpg": 181, "a/5.jpg": None}
    root = write_timed(tmp_path / "here", seconds | {"b/1.jpg": 0, "b/2.jpg": 1, "b/3.jpg": 86401})
    expected = [
        ["a/1.jpg", "a/2.jpg", "a/3.jpg"],
        ["a/4.jpg"],
        ["a/5.jpg"],
        ["b/1.jpg", "b/2.jpg"],
        ["b/3.jpg"],
    ]
    groups = {record.id: record.group for record in opened(root, group_gap=60).records()}
    members = {}
    for id, group in groups.items():
        members.setdefault(group or id, []).append(id)
    assert list(members.values()) == expected
    asked = questions.read([str(root)], None, None, group_gap=60).asked
    assert [[path[-7:] for path in question.paths] for question in asked] == expected
    moved = shutil.move(root, tmp_path / "there")
    assert {record.id: record.group for record in opened(moved, group_gap=60).records()} == groups


def test_a_gap_needs_times(tmp_path):
    with pytest.raises(UserError, match="no photo has one"):
        opened(write_folders(tmp_path, {"a": 1, "b": 1}), group_gap=60)


def test_predicting_groups_by_two_columns_and_warns_of_half_a_box(tmp_path, caplog):
    rows = [f"{n}.jpg,{n // 4},{n % 2},9" for n in range(8)]
    table = write_labelled(tmp_path / "t.csv", "file,rec_ID,track_ID,bbox_left", rows)
    given = questions.read([str(table)], None, "rec_ID,track_ID")
    assert {q.cells[given.group_column]: [path[-5] for path in q.paths] for q in given.asked} == {
        "0/0": ["0", "2"],
        "0/1": ["1", "3"],
        "1/0": ["4", "6"],
        "1/1": ["5", "7"],
    }
    assert "has no whole box in bbox_left" in caplog.text
