"""`chrf explain` on finished runs."""

import io
import json
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support import BIRDS, edit_config, read_results, write_cub

import chrf_jax
from chrf_jax.main import main
from chrf_jax.reporting import blocks, charts, summary
from chrf_jax.runs.run import Run
from chrf_jax.tools.explain import curves, figures, figures_png

pytestmark = pytest.mark.slow

NASTY = '<b>&"é'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def explain(capsys, tmp_path):
    def call(*arguments, status=0):
        assert main(["explain", *map(str, arguments), f"--output={tmp_path / 'out'}"]) == status
        return capsys.readouterr()

    return call


def measured(tmp_path):
    return json.loads((tmp_path / "out/measures.json").read_text())


def write_photo(file, colour):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (32, 24), colour).save(file)


def pictures(tmp_path):
    return sorted(file.name for file in (tmp_path / "out/pictures").iterdir())


def test_two_runs_on_other_data_with_boxes_parts_and_gaze(finished, explain, tmp_path):
    run, beside = finished("chrf"), tmp_path / NASTY
    shutil.copytree(run, beside)
    data = write_cub(tmp_path, [*BIRDS, (3, "003.Sooty_Albatross", (0, 0, 0))])
    numbers = [line.split()[0] for line in (data / "images.txt").read_text().splitlines()]
    (data / "bounding_boxes.txt").write_text("".join(f"{n} 14 0 14 40\n" for n in numbers))
    (data / "parts").mkdir()
    (data / "parts/parts.txt").write_text("1 beak\n2 tail\n")
    (data / "parts/part_locs.txt").write_text("".join(f"{n} 1 9 9 1\n" for n in numbers))
    gaze = tmp_path / "gaze.csv"
    gaze.write_text("img_id,x,y,hierarchy\n108,640,360,species\n108,1,1,order\n100,9,9,order\n")

    flags = f"--data={data}", f"--beside={beside}", f"--gaze={gaze}", "--examples=2"
    shown = explain(run, *flags, "--regions", "--crop")
    found, page = measured(tmp_path), Page(tmp_path / "out")
    first, second = found["runs"]
    assert found["photos"] == 15 and found["unknown_classes"] == {"003.Sooty_Albatross": 5}
    assert found["gaze"] == {"rows": 3, "used": 1}
    assert first["results"]["top1"] == read_results(run)["top1"]
    assert first["measures"] == second["measures"]
    assert_allclose(first["measures"]["on_bird"]["uniform"]["species"]["mean"], 25)
    assert first["measures"]["nearest_part/beak"]["model"]["species"]["mean"] == 100
    assert first["beside_people"]["auc"]["blob"]["species"]["mean"] > 0.99
    assert first["measures"]["coverage"].keys() == {"model", "uniform", "blob"}
    assert first["beside_people"]["coverage"]["model"]["species"]["photos"] == 1
    assert "people" in page.texts and "means over the same" in shown.out

    left_out = "Left out: 5 photos of 1 class that the model does not know (003.Sooty_Albatross)."
    assert left_out in shown.out and left_out in page.texts
    assert {NASTY, "people", "second view", "Loss", "Accuracy along the tree"} <= set(page.texts)
    assert not {"b", "script", "link"} & set(page.tags)
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    expected = (
        "examples-01-11.png",
        "examples-02-9.png",
        "examples.png",
        "gaze-01-8.png",
        "gaze.png",
    )
    assert pictures(tmp_path)[:5] == list(expected)
    assert "exists already" in explain(run, status=1).err


def test_own_photos_need_no_data_and_names_stay_text(finished, cub, explain, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(finished("acnet"), run, ignore=shutil.ignore_patterns("metrics*", "results*"))
    edit_config(run, lambda stored: stored["checksums"].pop("taxonomy.csv"))
    for name, old, new in [
        ("config.json", str(cub), str(tmp_path / "gone")),
        ("taxonomy.csv", "_", "<b>&"),
    ]:
        (run / name).write_text((run / name).read_text().replace(old, new))
    photos = tmp_path / "a" / f"{NASTY}.png", tmp_path / "b" / f"{NASTY}.png"
    for photo, size in zip(photos, [(50, 90), (700, 2)], strict=True):
        photo.parent.mkdir()
        Image.new("RGB", size, BIRDS[0][2]).save(photo)
    assert "has no crop" in explain(run, "--crop", *photos).err

    page, (answer,) = (
        Page(tmp_path / "out"),
        chrf_jax.load(run).predict(photos[0], decode="independent"),
    )
    for level, (best,) in answer["levels"].items():
        title = page.texts.index(f"{level} · score {best['score']:.2f}")
        assert page.texts[title + 1] == best["name"]
    assert "<b>&" in best["name"] and "b" not in page.tags
    assert any(text.endswith(f"/{photos[0].name}") for text in page.texts)
    assert page.texts.count("router 1") == 2
    assert page.tags.count("img") == 2 * (5 + 3) + 2  # and the colour bar
    assert not {"Summary", "Training", "Worst mistakes"} & set(page.texts)
    assert pictures(tmp_path) == ["photos-01-_b_é.png", "photos-02-_b_é.png", "photos.png"]
    assert (measured(tmp_path)["split"], measured(tmp_path)["photos"]) == (None, 2)


def test_the_report_opens_as_training_ends_and_then_shows_the_weakest_classes(
    finished, command, tmp_path
):
    run = shutil.copytree(finished("solved"), tmp_path / "run")
    shown = command("explain", run, f"--output={run / 'explained'}", "--examples=1")
    stored = Run.open(run)
    expected = summary.of_results(stored.results, stored.settings.preset)
    assert shown.out.startswith(blocks.as_text(expected))
    html = (run / "explained/report.html").read_text("utf-8")
    assert '"s0"><h2>Summary</h2>' + "".join(blocks.as_html(expected)) in html
    assert "from no attention to a map's peak" in Page(run / "explained").texts

    # Two of five test photos of beets are bananas.
    data = tmp_path / "data/test"
    for number in range(5):
        write_photo(data / f"banana/{number}.png", (220, 220, 40 + number))
        colour = (220, 220, 50 + number) if number < 2 else (40, 40, 220 + number)
        write_photo(data / f"beet/{number}.png", colour)
    command("explain", run, f"--data={data.parent}", f"--output={tmp_path / 'out'}", "--examples=0")
    second = (tmp_path / "out/report.html").read_text("utf-8").split("<section")[2]
    assert "<h2>Weakest classes</h2>" in second and "<details" not in second
    assert "<h4>beet</h4><p>3 of 5 right. Most often taken for <strong>banana" in second
    assert second.count('alt="mistaken"') == 2 and second.count('alt="a real banana"') == 1


def test_a_large_folder_is_sampled_and_the_user_is_told(finished, explain, tmp_path):
    run, folder = finished("solved"), tmp_path / "photos"
    for number in range(47):
        write_photo(folder / f"deep/{number:02}.png", (number, 0, 0))
    write_photo(folder / os.fsdecode(b"deep/\xff.png"), (0, 0, 0))
    (folder / "deep/01.png").write_text("no picture")
    shown = explain(run, folder / "deep/00.png", folder)
    told = "Drew 24 of the 49 photos given. 1 file could not be read."
    assert told in shown.out and "--examples=49" in shown.out and "01.png" in shown.err
    assert any(text.startswith(told) for text in Page(tmp_path / "out").texts)
    odd_ones = [f"{number:02}.png" for number in range(3, 47, 2)]
    drawn = [name.split("-")[-1] for name in pictures(tmp_path)]
    assert drawn == ["00.png", *odd_ones, "_.png", "photos.png"]

    shutil.rmtree(tmp_path / "out")
    assert "Drew 47 of the 48 photos given." in explain(run, folder, "--examples=49").out


def test_mistakes_are_named_before_a_model_is_loaded(finished, explain, tmp_path):
    other = finished("acnet")
    without_weights = shutil.ignore_patterns("checkpoints")
    run = shutil.copytree(finished("chrf"), tmp_path / "run", ignore=without_weights)
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.jpg").write_text("no picture")
    for argument, message in [
        (tmp_path / "a.jpg", "not an image"),
        (tmp_path / "b.jpg", "missing"),
        (tmp_path, "could be read"),
        (tmp_path / "empty", "holds no photos"),
        ("--examples=-1", "0 or more"),
        ("--gaze_screen=1280", "such as 1280x720"),
        (f"--gaze={tmp_path}/gaze.csv", "gaze.csv is missing"),
        (f"--beside={other}", "different levels or classes"),
    ]:
        assert message in explain(run, argument, status=1).err
    assert not (tmp_path / "out").exists()


def test_curves_are_averaged_and_drawn_to_scale(tmp_path):
    rows = [{"step": step, "loss": step / 100, "rate_of": 1} for step in range(1, 1001)]
    rows.append({"step": 1000, "val/top1/a": 50, "val/top1/b": float("nan")})
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    loss, validation = curves.read(Run(tmp_path))
    assert_allclose(loss.lines[""], [(step, step / 100) for step in range(3, 1000, 5)])
    assert list(validation.lines) == ["a"]
    assert f'd="M{charts.RIGHT:.1f} {charts.TOP:.1f}h0"' in charts.draw(validation)


def test_a_long_name_stays_inside_its_tile_and_a_picture_has_a_colour_bar():
    blank = Image.new("RGB", (figures.SIDE, 20), "white")
    row = figures.Row([figures.Tile(blank, "", "W" * 300), figures.Tile(blank, "")])
    picture = Image.open(io.BytesIO(figures_png.png([figures.Figure("", [row], [])])))
    bar_top = picture.height - 43
    figure = picture.crop((0, 0, picture.width, bar_top))
    left, _, right, _ = figure.convert("L").point(lambda value: value < 128).getbbox()
    assert 0.8 * figures.SIDE < right - left < figures.SIDE

    ends = [picture.getpixel((figures_png.GAP + x, bar_top + 5)) for x in (0, figures.SIDE - 1)]
    on_grey = figures.overlay(Image.new("RGB", (2, 1), "grey"), np.array([[0, 1]]))
    assert_allclose(ends, np.asarray(on_grey)[0])
