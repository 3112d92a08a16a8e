"""`chrf game`, played in a browser, and its files in `chrf explain`."""

import base64
import csv
import io
import json
import random
import shutil
import time

import numpy as np
import pytest
from game_player import Player, content
from numpy.testing import assert_allclose
from own_data import write_folders
from PIL import Image
from support import edit_config

import chrf_jax
from chrf_jax.data.dataset import Record
from chrf_jax.tools.explain import gaze, saved_games
from chrf_jax.tools.game import page, questions
from chrf_jax.utils import tables
from chrf_jax.utils.taxonomy import Taxonomy

ODD = '=</script><b>"é", x'


def test_choices_are_siblings_or_else_the_nearest_cousins():
    paths = ["A a 1", "A a 2", "A a 3", "A b 4", "B c 1", "B d d"]
    tree = Taxonomy.of(("top", "middle", "leaf"), [tuple(path.split()) for path in paths])
    known = [*tree.paths, ("A",)]
    records = [Record(str(n), None, tree.labels(path)) for n, path in enumerate(known)]
    for seed in range(20):
        asked = list(questions.questions(records, tree, 3, random.Random(seed)))
        assert [each.level for each in asked] == ["top"] * 7 + ["middle"] * 6 + ["leaf"] * 5
        assert all(each.choices.count(each.label) == 1 for each in asked)
        leaves = {each.photo: set(each.choices) for each in asked[13:]}
        assert leaves[0] == leaves[1] == {"A/a/1", "2", "3"}
        assert len(leaves[3]) == 3 and leaves[3] < {"A/a/1", "2", "3", "4"}
        assert leaves[4] == {"B/c/1", "d"}
        picked = questions.stratified_sample(records * 3, 7, random.Random(seed))
        assert len({record.labels for record in picked}) == 7


@pytest.mark.slow
def test_clicks_and_answers_reach_explain(finished, cub, browser, command, tmp_path):
    from selenium.webdriver import Keys

    run = finished("chrf")
    command("game", run, f"--output={tmp_path / 'game'}", "--count=3")
    player = Player(browser, tmp_path / "game", tmp_path)
    asked = player.game["questions"]
    assert [each["level"] for each in asked] == ["order"] * 3 + ["species"] * 3
    for number, question in enumerate(asked):
        if number == 4:
            browser.refresh()
            assert player["progress"].text.startswith("4 of 6 answered")
        if number in (0, 3, 4):
            player.press(Keys.ENTER)
        readable = [name.split(".")[-1].replace("_", " ") for name in question["choices"]]
        assert [button.text for button in player.choices()] == readable
        right = question["choices"].index(question["label"])
        if number < 3:
            player.point_at((0.25, 0.75))
            player.choices()[right].click()
        else:  # a step of the ring is a twentieth of the longer side
            player.look()
            player.press(*[Keys.RIGHT] * 5, " ", str((right - (number == 5)) % 2 + 1))
    assert "5 of 6 are right" in player["progress"].text
    file = player.save()

    played = saved_games.read([gaze.read_table(file)], [])
    expected = [(0.25, 0.75)] * 3 + [(0.75, 0.5)] * 3
    assert_allclose([point[2:] for point in played.points], expected, atol=0.01)
    shown = command(
        "explain", run, f"--gaze={file}", f"--output={tmp_path / 'out'}", "--examples=1"
    )
    assert "6 of 6 clicks fall on these photos. Clicks are not gaze" in shown.out
    (found,) = json.loads((tmp_path / "out/measures.json").read_text())["runs"]
    # Half of a bell lies within √(2 ln 2) deviations, which are a twentieth of 56 pixels.
    area = 100 * np.pi * 2 * np.log(2) * 2.8**2 / (56 * 40)
    assert_allclose(found["beside_people"]["coverage"]["people"]["order"]["mean"], area, atol=0.05)
    assert found["beside_people"]["overlap"]["people"]["species"]["mean"] < 0.1
    order, species = found["game"]["levels"].values()
    assert (order["people"]["right"], species["people"]["right"]) == pytest.approx((100, 200 / 3))
    assert order["people_seconds"] == np.median([a.seconds for a in played.answers[:3]]) > 0
    model, right = chrf_jax.load(run), []
    for answer in played.answers[3:]:
        (entry,) = model.predict(cub / "images" / answer.photo, only=answer.choices)
        right.append(entry["answer"]["name"] == answer.label)
    assert species["model"]["right"] == pytest.approx(100 * np.mean(right))
    assert "Beside people&#x27;s answers" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.fixture
def striped(tmp_path):
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 4), (200, 50))
    rows = [("path", "split", "kind")]
    for number, (split, name) in enumerate([("train", ODD), ("train", "b")] + [("test", ODD)] * 2):
        Image.fromarray(stripes[number:]).save(tmp_path / f"{number}.png")
        rows.append((f"{number}.png", split, name))
    (tmp_path / "data").mkdir()
    for file in tmp_path.glob("*.png"):
        shutil.move(file, tmp_path / "data")
    (tmp_path / "data/labels.csv").write_text(tables.as_csv(rows), "utf-8")
    return f"--data={tmp_path / 'data/labels.csv'}", f"--output={tmp_path / 'game'}"


def test_on_a_phone_a_tap_sharpens_its_spot_and_names_stay_text(
    striped, browser, command, tmp_path
):
    command("game", *striped)
    phone = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    player = Player(browser, tmp_path / "game", tmp_path)
    player["play"].click()
    assert {button.text for button in player.choices()} == {ODD, "b"}
    for place in (button.rect for button in player.choices()):
        assert place["x"] + place["width"] <= 360 and place["y"] + place["height"] <= 640
    player.point_at((0.25, 0.5), "touch")
    browser.save_screenshot(tmp_path / "screen.png")
    screen, (left, top, width, height) = Image.open(tmp_path / "screen.png"), player.box()

    def contrast(share):
        x, y = left + share * width, top + height / 2
        return np.std(screen.convert("L").crop((x - 12, y - 12, x + 12, y + 12)))

    assert contrast(0.25) > 80 and contrast(0.75) < 10
    next(button for button in player.choices() if button.text == ODD).click()
    player["pause"].click()
    file = player.save()
    (answer,) = saved_games.read([gaze.read_table(file)], []).answers
    assert answer.label == ODD and answer.right
    assert next(csv.DictReader(file.open(encoding="utf-8-sig")))["answer"] == f"'{ODD}"


def test_a_trackers_samples_land_where_the_photo_was(striped, browser, command, tmp_path):
    command("game", *striped, "--looks=tracker")
    player = Player(browser, tmp_path / "game", tmp_path)
    player["play"].click()
    player.wait(lambda: player["photo"].is_displayed())
    rows = [("Time", "X", "Y"), (1e12 + 5, 99, 99)]
    for share in (0.1, 0.2), (0.8, 0.6):
        player.look()  # by then the screen has settled
        box, (now, ratio) = (
            player.box(),
            browser.execute_script("return [Date.now(), devicePixelRatio]"),
        )
        rows.append((now, *(box[:2] + box[2:] * share) * ratio))
        player.press("1")
    (tmp_path / "eyes.csv").write_text(tables.as_csv(rows))
    played = saved_games.read(
        [gaze.read_table(player.save())], [gaze.read_table(tmp_path / "eyes.csv")]
    )
    assert_allclose([point[2:] for point in played.points], [(0.1, 0.2), (0.8, 0.6)], atol=1e-3)


@pytest.fixture
def player(striped, browser, command, tmp_path):
    """Has begun a game of two questions."""
    command("game", *striped)
    begun = Player(browser, tmp_path / "game", tmp_path)
    begun["play"].click()
    return begun


@pytest.mark.slow
@pytest.mark.parametrize("way_out", ["closes the page", "pauses"])
def test_whoever_leaves_before_answering_leaves_nothing_to_the_next(player, way_out):
    player.point_at((0.25, 0.5))
    if way_out == "pauses":
        player["pause"].click()
        assert player["play"].text == "Go on" and "somebody else" in player["progress"].text
        player["again"].click()
    else:
        player.browser.refresh()
    assert player["play"].text == "Start"
    start = time.time()
    player["play"].click()
    player.point_at((0.75, 0.5))
    player.press("1")
    seconds = time.time() - start
    player["pause"].click()
    played = saved_games.read([gaze.read_table(player.save())], [])
    assert_allclose([point[2:] for point in played.points], [(0.75, 0.5)], atol=0.01)
    assert played.answers[0].seconds <= seconds + 0.01


@pytest.mark.slow
def test_a_digit_pressed_twice_answers_once(player):
    player.press("1", "1")
    assert player["asked"].text == "Name it: kind (2 of 2)"
    player.look()
    player.press("1")
    assert player["progress"].text.startswith("Finished")


@pytest.mark.slow
def test_space_on_a_choice_sharpens_and_enter_chooses(player):
    from selenium.webdriver import Keys

    player.press(Keys.TAB)
    assert player.browser.switch_to.active_element == player.choices()[0]
    player.press(" ", " ")
    assert player["asked"].text.endswith("(1 of 2)")
    player.press(Keys.ENTER)
    assert player["asked"].text.endswith("(2 of 2)")
    player["pause"].send_keys(" ")
    played = saved_games.read([gaze.read_table(player.save())], [])
    assert [point[2:] for point in played.points] == [(0.5, 0.5)] * 2


@pytest.mark.slow
def test_the_page_says_that_it_has_saved_until_there_is_more_to_save(player):
    player.press("1")
    player["pause"].click()
    assert "Saved" not in player["progress"].text
    saved = f"Saved as {player.save().name}"
    assert saved in player["progress"].text
    player.browser.refresh()
    assert saved in player["progress"].text
    player["play"].click()
    player.choices()[0].click()
    assert player["progress"].text.endswith("right. Now save the answers.")
    player["save"].click()
    assert saved in player["progress"].text and "Now save" not in player["progress"].text


@pytest.mark.slow
def test_the_levels_of_class_folders_are_asked_for_in_words(browser, command, tmp_path):
    classes = "fruit/apple/gala", "fruit/apple/fuji", "fruit/pear/bosc", "root/beet/red"
    counts = {f"train/{name}": 2 for name in classes} | {"test/fruit/apple/gala": 1}
    root = write_folders(tmp_path / "data", counts)
    command("game", f"--data={root}", f"--output={tmp_path / 'game'}")
    player = Player(browser, tmp_path / "game", tmp_path)
    for words in "broad group", "narrower group", "exact kind":
        assert f"ask for the {words}." in player["progress"].text
        player["play"].click()
        assert player["asked"].text.startswith(f"Name it: {words} (")
        player.choices()[0].click()
    assert gaze.read_table(player.save()).column("hierarchy") == ["level1", "level2", "level3"]


@pytest.mark.slow
def test_a_photo_of_16_bits_is_shown_in_the_runs_range(finished, command, tmp_path):
    run = shutil.copytree(finished("solved"), tmp_path / "run")
    edit_config(run, lambda stored: stored["data"].update(pixel_range=[0, 2**14 - 1]))
    Image.fromarray(np.full((16, 16), 4000, np.uint16)).save(tmp_path / "dim.png")
    (tmp_path / "t.csv").write_text("path,split,kind,sort\ndim.png,test,root,beet\n")
    command("game", run, f"--data={tmp_path / 't.csv'}", f"--output={tmp_path / 'game'}")
    (photo,) = content(tmp_path / "game")["photos"]
    shown = Image.open(io.BytesIO(base64.b64decode(photo["source"].partition(",")[2])))
    assert_allclose(np.asarray(shown), 4000 // 64, atol=1)  # by itself, it would pass for 12 bits


@pytest.mark.parametrize("slash", ["/", " / "])
def test_a_lineage_is_read_in_either_spelling(slash, finished, command, tmp_path):
    run = finished("solved")
    command("game", run, f"--output={tmp_path / 'game'}", "--count=4")
    lineages = {path[-1]: slash.join(path) for path in chrf_jax.load(run).run.taxonomy.paths}
    rows = [page.HEADER]
    for question in content(tmp_path / "game")["questions"]:
        if question["level"] == "sort":
            photo = next(csv.reader([question["cells"]]))[0]
            label = lineages[question["label"]]
            choices = json.dumps([lineages[name] for name in question["choices"]])
            showing = "", "", 0, 0, 40, 40, 2, 20, 20, 1
            rows.append((photo, "sort", label, choices, label, "p1", "clicks", 1, *showing))
    (tmp_path / "played.csv").write_text(tables.as_csv(rows))
    flags = f"--gaze={tmp_path / 'played.csv'}", "--examples=0", f"--output={tmp_path / 'out'}"
    command("explain", run, *flags)
    game = json.loads((tmp_path / "out/measures.json").read_text())["runs"][0]["game"]
    assert game["with_unknown_choices"] == 0
    assert game["levels"]["sort"]["answers"] == len(rows) - 1 > 0


def test_mistakes_are_named(striped, command):
    assert "Name a RUN" in command("game", striped[1], status=1).err
    assert "from 2 to 9" in command("game", *striped, "--choices=10", status=1).err
    command("game", *striped)
    assert "not an empty folder" in command("game", *striped, status=1).err
