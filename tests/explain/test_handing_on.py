"""Pages and pictures that are made for handing on tell nothing of the photos' owner."""

import base64
import json
import re
import shutil

import pytest
from PIL import Image
from support import contents, edit_config

from chrf_jax.tools.game import page
from chrf_jax.utils import privacy, tables

SORTS = {"gala": "fruit/apple/gala", "banana": "fruit/banana", "beet": "root/beet"}


@pytest.fixture(scope="module")
def table(groceries, tmp_path_factory):
    """Lists, by their whole paths, JPEGs with a secret in each kind of metadata."""
    folder = tmp_path_factory.mktemp("home") / "secret place"
    exif, rows = Image.Exif(), [("path", "split", "kind", "plant", "sort")]
    exif[0x013B] = "secret artist"
    for sort, lineage in SORTS.items():
        (folder / sort).mkdir(parents=True)
        for n in range(6):
            file = folder / sort / f"{n}.jpg"
            with Image.open(groceries / f"food/{lineage}/{n}.png") as photo:
                photo.save(file, comment="secret comment", exif=exif, xmp=b"secret xmp")
            names = [*lineage.split("/"), sort][:3]
            if (sort, n) == ("beet", 0):
                names = SORTS["gala"].split("/")  # for an audit to find
            rows.append((file, "test" if n > 3 else "train", *names))
    (folder.parent / "labels.csv").write_text(tables.as_csv(rows))
    return folder.parent / "labels.csv"


def assert_no_secret(file):
    content = file.read_bytes()
    pictures = re.findall(rb"data:image/jpeg;base64,([\w+/=]+)", content)
    assert pictures or file.suffix != ".html"
    content = re.sub(rb"base64,[\w+/=]+", b"", content)
    assert not any(b"secret" in each for each in (content, *map(base64.b64decode, pictures)))


def in_script(file, name):
    return json.loads(re.search(rf'id="{name}">(.*?)</script>', file.read_text("utf-8"))[1])


def test_a_game_and_its_explanation(finished, table, command, tmp_path):
    run, data = shutil.copytree(finished("solved"), tmp_path / "run"), f"--data={table}"
    changes = ["model.pretrained: 'timm/resnet50' → '/home/secret/model.safetensors'"]
    edit_config(run, lambda stored: stored["provenance"].update(recipe_changes=changes))
    command("game", run, data, f"--output={tmp_path / 'game'}")
    assert_no_secret(tmp_path / "game/index.html")

    asked = in_script(tmp_path / "game/index.html", "game")["questions"]
    rows = [f"{q['cells']},{q['answers'][0]},p1,clicks,1,,,0,0,40,40,2,20,20" for q in asked]
    (tmp_path / "played.csv").write_text("\n".join([",".join(page.HEADER), *rows]))
    photo, flags = table.parent / "secret place/gala/0.jpg", [f"--gaze={tmp_path / 'played.csv'}"]
    command("explain", run, photo, data, *flags, "--examples=1", f"--output={tmp_path / 'out'}")
    for file in contents(tmp_path / "out"):
        assert_no_secret(file)
    measured = json.loads((tmp_path / "out/measures.json").read_text())
    assert measured["game"]["answers"] == measured["gaze"]["rows"] == len(asked)
    assert list((tmp_path / "out/pictures").glob("gaze-*"))


@pytest.mark.parametrize("kind", ["audit", "review"])
def test_a_review_page_without_its_file_of_paths(kind, finished, table, command, tmp_path):
    photos = f"--data={table}" if kind == "audit" else table
    command(kind, finished("solved"), photos, f"--output={tmp_path}")
    handed_on = contents(tmp_path)
    assert (
        str(table.parent / "secret place/gala/0.jpg").encode() in handed_on[tmp_path / "paths.js"]
    )
    assert tmp_path / "pictures/17-whole.jpg" in handed_on
    for file, content in handed_on.items():
        if file.suffix in (".html", ".jpg"):
            assert b"secret" not in content
            assert str(tmp_path.parent).encode() not in content


@pytest.mark.parametrize(
    "path", ["/home/ann/my birds/a.jpg", "~/ann/a.jpg", r"C:\Users\ann\a.jpg", "gs://ann/a.jpg"]
)
def test_a_path_loses_its_folders_alone_and_in_a_sentence(path):
    assert re.fullmatch(r"folder-\w{8}/a\.jpg", privacy.masked(path))
    sentence = "Cannot read {}: 3/4 of it is missing. See docs/photos.md or https://a.org/b/c."
    assert privacy.masked_in(sentence.format(path)) == sentence.format(privacy.masked(path))
