"""Nothing in the pages of explain, audit and game is cut off on a screen 390 pixels wide."""

import shutil

import pytest

from chrf_jax.reporting import markup
from chrf_jax.utils import tables

pytestmark = pytest.mark.slow

WIDTH = 390
LONG = "Mercedes-Benz_Sprinter_Van_with_a_name_that_has_no_spaces_in_it_2012"
# Unfolds everything, and lists what sticks out of the screen or has to be scrolled sideways.
CUT_OFF = """
for (const folded of document.querySelectorAll("details")) folded.open = true;
const isCutOff = (element) => {
  const { left, right } = element.getBoundingClientRect();
  const scrolls = getComputedStyle(element).overflowX !== "visible";
  const hidesSome = scrolls && element.scrollWidth > element.clientWidth + 1;
  return left < -1 || right > arguments[0] + 1 || hidesSome;
};
const elements = [...document.querySelectorAll("html, body *:not(svg *)")];
return elements.filter(isCutOff).map((element) => element.outerHTML.slice(0, 80));
"""


@pytest.fixture
def phone(browser):
    screen = {"width": WIDTH, "height": 844, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    return browser


def cut_off(phone, file=None):
    if file:
        phone.get(file.as_uri())
    return phone.execute_script(CUT_OFF, WIDTH)


def test_the_reports_of_explain(finished, phone, command, tmp_path):
    for recipe in "chrf", "acnet":
        run = shutil.copytree(finished(recipe), tmp_path / f"{recipe}_{LONG}")
        command("explain", run, "--examples=1", "--regions", "--crop", f"--output={run / 'out'}")
        assert cut_off(phone, run / "out/report.html") == []


def test_an_audit_and_a_game_with_long_names(finished, groceries, phone, command, tmp_path):
    rows = [("path", "split", "kind", "sort")]
    for folder in "fruit/banana", "root/beet", "root/rare":
        for number, photo in enumerate(sorted((groceries / "food" / folder).iterdir())):
            kind, sort = folder.split("/")
            rows.append((photo, "test" if number > 11 else "train", kind, sort + LONG))
    copy = shutil.copy(rows[1][0], tmp_path / f"{LONG}.png")
    rows.append((copy, "train", "root", f"beet{LONG}"))
    (tmp_path / "labels.csv").write_text(tables.as_csv(rows))
    data = f"--data={tmp_path / 'labels.csv'}"

    command("audit", finished("solved"), data, f"--output={tmp_path / 'audit'}")
    assert cut_off(phone, tmp_path / "audit/index.html") == []
    for action in "showFindings", "showCounts", "name", "save":
        phone.find_element("css selector", f"[data-action={action}]").click()
        assert cut_off(phone) == []
        phone.find_element("css selector", "dialog[open] form button:last-child").click()
    phone.find_element("css selector", "[data-action=toggleViewer]").click()
    assert cut_off(phone) == []

    command("game", data, "--count=1", f"--output={tmp_path / 'game'}")
    assert cut_off(phone, tmp_path / "game/index.html") == []
    for _ in "kind", "sort":
        phone.find_element("id", "play").click()
        assert cut_off(phone) == []
        phone.find_element("css selector", "#choices button").click()


def test_tables_of_any_width(phone, tmp_path):
    def table(columns):
        return markup.table([["correlation"] * columns, [LONG] + ["-100.0 ± 10.0"] * (columns - 1)])

    (tmp_path / "fits.html").write_text(markup.page("", map(table, range(1, 12))), "utf-8")
    assert cut_off(phone, tmp_path / "fits.html") == []

    too_wide = markup.tag("div", markup.tag("div", "x", style="width:500px"), class_="scrolls")
    (tmp_path / "cut.html").write_text(markup.page("", too_wide), "utf-8")
    assert cut_off(phone, tmp_path / "cut.html") != []
