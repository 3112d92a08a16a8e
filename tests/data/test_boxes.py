"""Users' own boxes as training examples."""

import csv
import io
import json

import numpy as np
import pytest
from own_data import configured, for_training, names, opened, write_folders
from PIL import Image

from chrf_jax.data import images, prepared, splits
from chrf_jax.utils.errors import UserError

LEFT, RIGHT = (0.1, 0.2, 0.2, 0.4), (0.6, 0.5, 0.3, 0.25)
RED, BLUE = (250, 0, 0), (0, 0, 250)


def write_scene(file, number=0, orientation=1):
    """Upright it has 400 × 200 pixels, and is red on the left and blue on the right."""
    image = Image.new("RGB", (400, 200), RED)
    image.paste(BLUE, (200, 0, 400, 200))
    image.paste((number, 255 - number, 0), (0, 0, 8, 8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    file.parent.mkdir(parents=True, exist_ok=True)
    (image.rotate(90, expand=True) if orientation == 6 else image).save(file, exif=exif)


def table(folder, header, *rows):
    for number, name in enumerate(dict.fromkeys(row.partition(",")[0] for row in rows)):
        write_scene(folder / name, 8 * number)
    (folder / "t.csv").write_text("\n".join([header, *rows]))
    return folder / "t.csv"


def boxes(dataset):
    return {names(dataset)[record.id]: record.box for record in dataset.records()}


def megadetector(file, found, prefix=""):
    listed = [
        {
            "file": prefix + name,
            "detections": [{"category": kind, "conf": conf, "bbox": b} for kind, conf, b in each],
        }
        for name, each in found.items()
    ]
    file.parent.mkdir(exist_ok=True)
    categories = {"1": "animal", "2": "person"}
    file.write_text(json.dumps({"detection_categories": categories, "images": listed}))
    return str(file)


@pytest.mark.parametrize(
    ("header", "fox", "hare"),
    [
        ("left,top,width,height", "0.1,0.2,0.2,0.4", "0.6,0.5,0.3,0.25"),
        ("X,Y,W,H", "40,40,80,80", "240,100,120,50"),
        ("width,height,xmin,ymin,xmax,ymax", "400,200,40,40,120,120", "400,200,240,100,360,150"),
        ("x0,y0,x1,y1", "40,40,120,120", "240,100,360,150"),
        ("XMin,XMax,YMin,YMax", "0.1,0.3,0.2,0.6", "0.6,0.9,0.5,0.75"),
        ("x_center,y_center,w,h", "0.2,0.4,0.2,0.4", "0.75,0.625,0.3,0.25"),
        ("bboxX,bboxY,bboxWidth,bboxHeight", '"0,1","0,2",.2,.4', "60%,50%,30 %,25%"),
        ("bbox", '"[40, 40, 80, 80]"', '"240,100,120,50"'),
        ("Box", "0.1 0.2 0.2 0.4", '"0,6 0,5 0,3 0,25"'),
    ],
)
def test_each_row_is_a_box_with_its_own_label(tmp_path, header, fox, hare):
    file = table(tmp_path, f"photo,species,{header}", f"a.jpg,fox,{fox}", f"a.jpg,hare,{hare}")
    assert boxes(opened(file)) == {"fox": LEFT, "hare": RIGHT}


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pixels_are_those_of_the_upright_photo(tmp_path, name):
    rows = f"{name},fox,40,40,80,80", f"{name},hare,240,100,120,50"
    file = table(tmp_path, "photo,species,a,b,c,d", *rows)
    write_scene(tmp_path / name, orientation=6)
    found = opened(file, boxes="a,b,c,d")
    assert boxes(found) == {"fox": LEFT, "hare": RIGHT}
    seen = [images.Preparation(8, 8).load(record)[4, 4] for record in found.records()]
    np.testing.assert_allclose(seen, [RED, BLUE], atol=8)


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ("40,40,80,80", "350,40,90,80", "line 3: .* outside the photo, which has 400 × 200"),
        (".1,.1,.2,.2", ".9,.1,.3,.2", "line 3: .* outside the photo"),
        (".1,.1,.2,.2", "-.2,.1,.3,.2", "line 3: .* outside the photo"),
        ("40,40,80,80", "0,0,0,0", "line 3: .* no size"),
        (".1,.1,.2,.2", ".5,.5,-.1,.2", "line 3: .* no size"),
        (".1,.1,.2,.2", "40,40,80,80", "line 2: the units of the box are unclear"),
        ("10.5,20,30,40", "50,50,25,25", "line 2: .* percent or pixels"),
        ("40,40,80,80", "40,40,,80", "line 3: the box has ''"),
        ("40,40,80,80", "40,40,inf,80", "line 3: the box has 'inf'"),
        ("40,40,80,80", '"1,040",40,80,80', "line 3: the box's 1,040 is unclear"),
    ],
)
def test_a_bad_box_names_its_row_and_the_way_out_works(tmp_path, first, second, said):
    file = table(tmp_path, "photo,species,x,y,w,h", f"a.jpg,fox,{first}", f"b.jpg,hare,{second}")
    with pytest.raises(UserError, match=said) as error:
        opened(file)
    assert str(error.value).endswith("--config.data.boxes=none")
    assert boxes(opened(file, boxes="none")) == {"fox": None, "hare": None}


def test_a_box_a_little_over_the_edge_is_cut_and_a_row_without_one_is_whole(tmp_path):
    rows = "a.jpg,fox,-4,100,204,104", "b.jpg,hare,NA,,,", "a.jpg,owl,,,,"
    found = opened(table(tmp_path, "photo,species,x,y,w,h", *rows))
    assert boxes(found) == {"fox": (0, 0.5, 0.5, 0.5), "hare": None}
    assert found.reading.left_out == {"labels without a box, in photos with boxes": ["a.jpg"]}


def test_a_nest_box_is_no_box_and_only_boxes_change_the_fingerprint(tmp_path):
    plain = table(tmp_path, "photo,species,box", "a.jpg,fox,12", "b.jpg,hare,13")
    prints = {opened(plain).fingerprint(), opened(plain, boxes="none").fingerprint()}
    assert len(prints) == 1
    for left in 0.1, 0.2:
        table(tmp_path, "photo,species,box", f"a.jpg,fox,{left} 0 .5 .5", "b.jpg,hare,")
        prints.add(opened(plain).fingerprint())
    assert len(prints) == 3


@pytest.fixture
def pairs(tmp_path):
    rows = [
        f"{n}.png,{each}" for n in range(20) for each in ("fox,.1 .2 .2 .4", "hare,.6 .5 .3 .25")
    ]
    return table(tmp_path, "photo,species,box", *rows)


@pytest.mark.parametrize("data", [{}, {"keep_groups": False}, {"split_by": "path"}])
def test_the_boxes_of_a_photo_stay_on_one_side(pairs, data):
    found = for_training(pairs, validation_share=0.2, **data)
    sides = [{str(record.image) for record in records} for records in found.splits.values()]
    assert len(sides) == 3 and all(sides) and sum(map(len, sides)) == 20
    assert len({record.id for record in found.records()}) == 40


def test_chrf_data_shows_the_boxes_and_its_table_reads_back(pairs, command, tmp_path):
    assert "40 boxes in 20 photos" in command("data", pairs).out
    text = command("data", pairs, "--format=csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert {(row["species"], row["box"]) for row in rows} == {
        ("fox", "0.1 0.2 0.2 0.4"),
        ("hare", "0.6 0.5 0.3 0.25"),
    }
    (tmp_path / "again.csv").write_text(text)
    assert command("data", tmp_path / "again.csv", "--format=csv").out == text


@pytest.mark.slow
def test_boxes_survive_preparing(pairs, tmp_path):
    found = splits.for_preparing(configured(pairs))
    prepared.write(found, "chrf_own", tmp_path / "out")
    again = opened(tmp_path / "out")
    assert boxes(again) == {"fox": LEFT, "hare": RIGHT}
    assert again.fingerprint() == found.fingerprint()
    assert len(list(opened(f"{tmp_path / 'out'},{pairs}").records())) == 80


def write_coco(file, name="a.jpg", size=(800, 400)):
    """Its photo has been halved since."""
    notes = [
        {"id": 7, "image_id": 1, "category_id": 1, "bbox": [80, 80, 160, 160]},
        {"id": 8, "image_id": 1, "category_id": 2, "bbox": [480, 200, 240, 100]},
    ]
    content = {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "fox"}, {"id": 2, "name": "hare"}],
        "annotations": notes,
    }
    file.write_text(json.dumps(content))
    return file


def test_cocos_boxes_are_read_at_the_size_that_it_states(tmp_path):
    write_scene(tmp_path / "a.jpg")
    file = write_coco(tmp_path / "coco.json")
    for data in {}, {"boxes": str(file)}:
        assert boxes(opened(tmp_path, **data)) == {"fox": LEFT, "hare": RIGHT}
    with pytest.raises(UserError, match="annotation 7 of a.jpg: .* upright it has 400 × 200"):
        opened(write_coco(file, size=(400, 800)))


def test_cocos_boxes_can_take_the_labels_of_folders(tmp_path):
    root = write_folders(tmp_path / "photos", {"owl": 1})
    write_scene(root / "gull/a.jpg")
    found = opened(root, boxes=str(write_coco(tmp_path / "coco.json", "gull/a.jpg")))
    assert [record.box for record in found.records()] == [LEFT, RIGHT, None]
    assert list(names(found).values()) == ["gull", "gull", "owl"]


@pytest.mark.parametrize(
    ("place", "prefix"),
    [("photos/md.json", ""), ("md.json", "photos/"), ("out/md.json", ""), ("md.json", "D:\\x\\")],
)
def test_a_detectors_confident_animals_are_the_examples(tmp_path, place, prefix):
    root = write_folders(tmp_path / "photos", {"fox": 1, "hare": 2})
    detected = {
        "fox/0.png": [("1", 0.9, LEFT), ("1", 0.3, RIGHT), ("1", 0.1, [0, 0, 0, 0])],
        "hare/0.png": [("2", 0.9, LEFT), ("1", 0.8, RIGHT)],
        "hare/1.png": [],
    }
    found = opened(root, boxes=megadetector(tmp_path / place, detected, prefix))
    assert [(record.photo_id, record.box) for record in found.records()] == [
        ("fox/0.png", LEFT),
        ("fox/0.png", RIGHT),
        ("hare/0.png", RIGHT),
        ("hare/1.png", None),
    ]


def test_boxes_never_go_to_a_namesake(tmp_path):
    root = write_folders(tmp_path / "photos", {"fox": 1, "hare": 1})
    detected = {"0.png": [("1", 0.9, LEFT)]}
    with pytest.raises(UserError, match="0.png could be"):
        opened(root, boxes=megadetector(tmp_path / "md.json", detected))
    with pytest.raises(UserError, match="lists none of the photos"):
        opened(root, boxes=megadetector(tmp_path / "md.json", detected, "D:/owl/"))
    found = opened(root, boxes=megadetector(root / "fox/md.json", detected))
    assert boxes(found) == {"fox": LEFT, "hare": None}


def test_a_file_that_gives_no_boxes_is_refused(tmp_path):
    root = write_folders(tmp_path / "photos", {"fox": 1, "hare": 1})
    file = tmp_path / "md.json"
    with pytest.raises(UserError, match="does not exist"):
        opened(root, boxes=str(file))
    file.write_text("[1]")
    with pytest.raises(UserError, match="neither COCO JSON"):
        opened(root, boxes=str(file))
    with pytest.raises(UserError, match="detection 1 of fox/0.png: .* outside"):
        opened(root, boxes=megadetector(file, {"fox/0.png": [("1", 0.9, [1, 1, 2, 2])]}))
    with pytest.raises(UserError, match="gives no photo a box"):
        opened(root, boxes="a,b,c,d")
