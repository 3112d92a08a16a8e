"""A person reviews new photos, in real Chromium and Firefox, from file://."""

import csv
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from groceries import REFERENCE
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import chrf_jax
from chrf_jax.data import splits
from chrf_jax.main import main

pytestmark = pytest.mark.slow

COLOURS = {"gala": (220, 40, 40), "banana": (220, 220, 40), "beet": (40, 40, 220)}
ODD = '<img src=x onerror="document.title=1">; é'
HEADER = "Photo;Sighting;Notes;Sort"


def write_photo(file, colour, seed, day=1):
    pixels = np.random.default_rng(seed).normal(colour, 40, (24, 32, 3))
    exif = Image.Exif()
    exif[0x0132] = f"2024:05:0{day} 10:{seed:02}:00"
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, exif=exif, quality=95)


@pytest.fixture(scope="module")
def survey(finished, once):
    """Sixty photos in a table as a German Excel saves it, and their review.

    A photo's name tells what it shows. The first three are a sighting, and the last has a label.
    """

    def write(folder):
        data = folder / "Ann's photos"
        lines = ["Survey 2024;;;", "", HEADER]
        for n in range(60):
            sort = "banana" if n < 3 else list(COLOURS)[n % 3]
            path = f"{'north' if n < 40 else 'south'}/{sort}-{n}.jpg"
            write_photo(data / path, COLOURS[sort], n, day=1 if n < 40 else 3)
            lines.append(f'{path};{"s1" * (n < 3)};" a;b ""{n}""";{"beet" * (n == 59)}')
        lines += ["north/lost.jpg;;007;", ";;=1+1;"]
        (data / "survey.csv").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
        arguments = finished("solved"), data / "survey.csv", f"--output={folder / 'review'}"
        assert main(["review", *map(str, arguments)]) == 0

    folder = once("survey", write)
    return folder / "Ann's photos", folder / "review"


def truth(card):
    return re.search(r"/(\w+)-", card["path"])[1]


def show(page, view):
    menu = Select(page.find("#view"))
    menu.select_by_index([each.text.startswith(view) for each in menu.options].index(True))
    page.driver.execute_script("document.getElementById('grid').focus({preventScroll: true})")


def decided(page):
    """Leaves out the photo that came with a label."""
    return int(page.text("#progress").split()[0]) - 1


def alone(page):
    """Makes each decision one photo's, wherever the order has put the sighting."""
    page.find("#sightings").click()


def test_from_the_keyboard_to_a_new_model(survey, page, command, tmp_path):
    data, review = survey
    page.open(review)
    assert page.text("#saved") == ""
    cards = [page.card(place) for place in range(7)]
    for card in cards:
        assert card["suggested"] == card["guesses"][0] == truth(card)
        assert len(card["guesses"]) == len(card["similar"]) == 3
    page.wait_for(
        lambda: page.driver.execute_script("return [...document.images].every(i => i.naturalWidth)")
    )

    alone(page)
    page.press("a", "n", "gran", Keys.ENTER, "n", "appl", Keys.ENTER, "e", "x", "d")
    page.press("n", ODD, Keys.ENTER, "nut", Keys.ENTER, "frui", Keys.ENTER)
    assert page.card(6)["state"] == f"✓ {ODD}"
    assert page.driver.title == "Review"
    assert page.text("#saved") == "Not saved yet"
    page.driver.refresh()
    assert decided(page) == 7
    (saved,) = page.save()
    assert page.text("#saved") == "Saved"

    before = (data / "survey.csv").read_bytes().decode().split("\r\n")
    after = saved.read_bytes().decode("utf-8-sig").split("\r\n")
    assert after[:3] == [*before[:2], f"{HEADER};realm;kind;plant;decided_by;left_out"]
    assert len(after) == len(before)
    for old, new in zip(before[3:-1], after[3:-1], strict=True):
        assert new.startswith(old)
    rows = {row["Photo"]: row for row in csv.DictReader(after[2:], delimiter=";")}
    ours = ["kind", "plant", "Sort", "decided_by", "left_out"]
    assert [[rows[card["path"]][name] for name in ours] for card in cards[1:]] == [
        ["fruit", "apple", "'=granny", "person", ""],
        ["fruit", "apple", "", "person", ""],
        ["empty", "empty", "empty", "person", ""],
        ["", "", "", "person", "yes"],
        ["", "", "", "person", "duplicate"],
        ["fruit", "nut", ODD, "person", ""],
    ]
    by_model = [row for row in rows.values() if row["decided_by"] == "model"]
    assert len(by_model) > 10

    command(*page.paste(), f"--workdir={tmp_path / 'run'}")
    run = chrf_jax.load(tmp_path / "run").run
    assert {("food", "fruit", "nut", ODD), ("empty",) * 4} < set(run.taxonomy.paths)
    new = [record for record in splits.opened(run.settings.data).records() if record.source]
    by_person = [card["path"] for card in (*cards[:4], cards[6])] + ["south/beet-59.jpg"]
    assert {record.image for record in new} == {str(data / path) for path in by_person}

    # The next round asks for none of those again.
    shown = command("review", tmp_path / "run", data / "survey.csv", f"--output={tmp_path}/again")
    assert "Photos to review: 52." in shown.out and "decided already: 8." in shown.out
    (data / saved.name).unlink()
    page.open(tmp_path / "again")
    (again,) = page.save()
    renewed = csv.DictReader(again.read_text("utf-8-sig").splitlines()[2:], delimiter=";")
    for row in renewed:
        first = rows[row["Photo"]]
        if row["Photo"] in by_person or first["left_out"]:
            assert (row["Sort"], row["left_out"]) == (first["Sort"], first["left_out"])


def test_no_photo_is_decided_by_accident(survey, page):
    page.open(survey[1])
    alone(page)
    page.press("au")
    assert decided(page) == 0

    held = "document.body.dispatchEvent(new KeyboardEvent('keydown', arguments[0]))"
    for repeat in False, True, True, True:
        page.driver.execute_script(held, {"key": "a", "repeat": repeat, "bubbles": True})
    assert decided(page) == 1

    ActionChains(page.driver).double_click(page.find("[data-action=accept]")).perform()
    assert decided(page) == 2
    second_guess = page.find(".card[data-place='2'] [data-guess='1']")
    ActionChains(page.driver).double_click(second_guess).perform()
    assert decided(page) == 3
    assert page.card(2)["state"] == f"✓ {page.card(2)['guesses'][1]}"

    page.driver.execute_script("scrollTo(0, 2500)")
    page.press("a")
    assert decided(page) == 3
    in_view = page.find(".card.current .picture").get_attribute("alt")
    page.press("a")
    assert decided(page) == 4
    assert page.find(".card.decided .picture").get_attribute("alt") == in_view != ""


def test_filters_selections_sightings_and_counts(survey, page):
    page.open(survey[1])
    page.press("l", "bana", Keys.ENTER)
    Select(page.find("#folder")).select_by_visible_text("north")
    cards = [page.card(place) for place in range(15)]
    assert page.text("#view option") == "To decide (15)"
    assert {truth(card) for card in cards} == {"banana"}
    first = [card["path"] for card in cards].index("north/banana-0.jpg")
    assert [card["path"][-5] for card in cards[first : first + 3]] == ["0", "1", "2"]

    page.press("j" * first, "f")
    assert page.find("#viewer .picture").get_attribute("src").endswith("/0-whole.jpg")
    page.press("n", "beet", Keys.ENTER, Keys.ESCAPE)
    assert decided(page) == 3
    page.press("a", holding=Keys.CONTROL)
    page.press("a")
    assert decided(page) == 15
    show(page, "All photos")
    assert page.text("#view option:checked") == "All photos (12)"  # three are beets now

    page.press("l", Keys.ENTER)
    Select(page.find("#folder")).select_by_index(0)
    page.press("a", holding=Keys.CONTROL)
    page.press("a", "c")
    cells = page.texts(".bars > span")
    expected = {"gala": "19", "banana": "19", "beet": "20", "north": "38", "south": "20"}
    assert dict(zip(cells[::2], cells[1::2], strict=True)) == expected
    days = [day.get_attribute("title") for day in page.driver.find_elements("class name", "day")]
    assert [day.split(",")[0] for day in days] == [
        "2024-05-01: 38 person",
        "2024-05-02: 0 person",
        "2024-05-03: 20 person",
    ]


def test_a_merge_reaches_the_photos_that_were_trained_on(survey, page):
    page.open(survey[1])
    page.press("m", "beet", Keys.ENTER, "Beetroot", Keys.ENTER)
    saved = page.save()
    dataset = page.pasted_training_reads()
    (survey[0] / saved[1].name).unlink()
    photos = Counter(dataset.taxonomy.path(record.labels)[-1] for record in dataset.records())
    assert photos["Beetroot"] == 16 and "beet" not in photos and photos["gala"] == 15


def test_a_model_s_guesses_in_a_table_never_become_labels(
    survey, finished, page, command, tmp_path
):
    answers = tmp_path / "answers.csv"
    command("predict", finished("solved"), survey[0] / "south", f"--output={answers}")
    command("review", finished("solved"), answers, f"--output={tmp_path / 'review'}")
    page.open(tmp_path / "review")
    accepted = page.card(0)["path"]
    page.press("a")
    page.save()
    new = [record for record in page.pasted_training_reads().records() if record.source]
    assert [str(record.image).rpartition("/")[2] for record in new] == [accepted]


@pytest.mark.parametrize("each_browser", ["chromium"], indirect=True)
def test_one_label_joins_class_folders_under_a_taxonomy(tiny, survey, page, command, tmp_path):
    for number, (sort, colour) in enumerate(list(COLOURS.items()) * 5):
        write_photo(tmp_path / f"flat/{sort}/{number}.jpg", colour, number)
    (tmp_path / "flat/taxonomy.csv").write_text("kind,sort\nfruit,gala\nfruit,banana\nroot,beet\n")
    flags = [flag for flag in tiny["solved"] if not re.search("level_columns|data.root", flag)]
    command("train", *flags, f"--config.data.root={tmp_path}/flat", f"--workdir={tmp_path}/run")
    command("review", tmp_path / "run", survey[0] / "south", f"--output={tmp_path / 'review'}")
    page.open(tmp_path / "review")
    page.press("n", "fig", Keys.ENTER, "fruit", Keys.ENTER)
    page.save()
    dataset = page.pasted_training_reads()
    photos = Counter(dataset.taxonomy.path(record.labels) for record in dataset.records())
    assert photos[("fruit", "fig")] == 1 and photos[("root", "beet")] == 5


@pytest.mark.parametrize("each_browser", ["chromium"], indirect=True)
def test_a_run_from_a_checklist_gets_its_first_labels(survey, page, command, tmp_path):
    (tmp_path / "checklist.csv").write_text("kind;name\nfruit;apple\nfruit;plum\nroot;beet\n")
    trunks = f"hf:{REFERENCE}/tiny_hub/registers+hf:{REFERENCE}/tiny_hub/siglip"
    settings = {
        "data.taxonomy": str(tmp_path / "checklist.csv"),
        "data.prompt": "a photo of a {name}.",
        "model.backbone": trunks,
        "model.finest_regions": 2,
    }
    chrf_jax.train("fast:best", settings, tmp_path / "names")
    command("review", tmp_path / "names", survey[0] / "south", f"--output={tmp_path / 'review'}")
    page.open(tmp_path / "review")
    assert page.card(0)["similar"] == [] and "%" not in page.text(".sureness")
    page.press("n", "plum", Keys.ENTER, "e", "n", "walnut", Keys.ENTER, Keys.ENTER)
    page.save()
    dataset = page.pasted_training_reads()
    labels = sorted(dataset.taxonomy.path(record.labels) for record in dataset.records())
    assert labels == [("empty", "empty"), ("fruit", "plum"), ("walnut", "walnut")]
    assert ("root", "beet") in dataset.taxonomy.paths


def test_each_box_of_a_photo_is_decided_by_itself(finished, page, command, tmp_path):
    pair = Image.new("RGB", (200, 50), COLOURS["gala"])
    pair.paste(COLOURS["beet"], (100, 0, 200, 50))
    pair.save(tmp_path / "pair.png")
    rows = "file,sighting,x,y,w,h", "pair.png,s1,20,10,30,30", "pair.png,s1,150,10,30,30"
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    command("review", finished("solved"), tmp_path / "boxes.csv", f"--output={tmp_path / 'out'}")
    with Image.open(tmp_path / "out/pictures/1.jpg") as crop:
        assert np.abs(np.asarray(crop, int) - COLOURS["beet"]).max() < 10
    page.open(tmp_path / "out")
    page.press("j", "n", "bana", Keys.ENTER)
    page.save()
    dataset = page.pasted_training_reads()
    (new,) = [record for record in dataset.records() if record.source]
    assert (new.box.left, dataset.taxonomy.path(new.labels)[-1]) == (0.75, "banana")


def test_twenty_thousand_photos_make_only_a_screenful_of_cards(survey, page, tmp_path):
    folder = shutil.copytree(survey[1], tmp_path / "page", ignore=shutil.ignore_patterns("*.js"))
    html = (folder / "index.html").read_text("utf-8")
    embedded = re.search(r'id="data">(.*?)</script>', html)[1]
    data = json.loads(embedded)
    data["photos"] = [
        data["photos"][5] | {"path": f"{n}.jpg", "similar": []} for n in range(20_000)
    ]
    data["order"] = list(range(20_000))
    (folder / "index.html").write_text(html.replace(embedded, json.dumps(data)), "utf-8")
    page.open(folder)
    page.driver.execute_script("scrollTo(0, document.body.scrollHeight)")
    page.wait_for(lambda: page.texts(".card[data-place='19999']"))
    assert page.card(19_999)["path"] == "19999.jpg"
    assert len(page.texts(".card")) < 60
    page.press("a", holding=Keys.CONTROL)
    page.press("a")
    page.driver.refresh()
    assert page.text("#progress") == "20,000 of 20,000 photos decided"
