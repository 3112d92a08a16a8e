"""The files that the game saves, and an eye tracker's samples beside them."""

import datetime
import random

import pytest
from numpy.testing import assert_allclose

from chrf_jax.tools.explain import gaze, saved_games, wording
from chrf_jax.tools.game import page
from chrf_jax.utils.errors import UserError

NOON = datetime.datetime(2030, 1, 31, 12).astimezone()
START, END = ((NOON + datetime.timedelta(seconds=n)).isoformat() for n in (0, 2))
ROW = f'a,fine,x,"[""x"", ""y""]",y,p1,tracker,2,{START},{END},100,50,400,200,20,,,\n'
GAME = f"\ufeff{','.join(page.HEADER)}\n{ROW}"
SECONDS = NOON.timestamp() + 1.5


@pytest.fixture
def read(tmp_path):
    def call(games, *trackers):
        files = [tmp_path / f"{n}.csv" for n in range(len(games) + len(trackers))]
        for file, text in zip(files, [*games, *trackers], strict=True):
            file.write_text(text, "utf-8")
        found = list(map(gaze.read_table, files))
        return saved_games.read(found[: len(games)], found[len(games) :])

    return call


@pytest.mark.parametrize(
    "samples",
    [
        f"time,x,y\n{SECONDS},200,150\n{SECONDS},,\n{SECONDS + 1},9,9",
        f"Timestamp;X;Y\n{str(SECONDS).replace('.', ',')};200,0;150",
        f"Recording 1\n\ntime\tx\ty\tpupil\n{SECONDS * 1e6:.0f}\t200\t150\t3",
        "time,x,y\n2030-01-31 12:00:01.500,200,150",
    ],
)
def test_a_trackers_table_as_people_save_it(read, samples):
    played = read([GAME], samples)
    assert played.points == [("a", "fine", 0.25, 0.5)]
    assert_allclose(played.blurs["a"], (0.05, 0.1))


def test_players_files_count_alike_apart_or_joined(read):
    second = GAME.replace("p1", "p2").replace(",y,p", ",x,p")
    assert read([GAME, second]).answers == read([GAME + second]).answers
    assert [answer.right for answer in read([GAME + second]).answers] == [False, True]
    clicks = (
        (GAME + ROW.replace("a,", "b,", 1)).replace("tracker", "clicks").replace(",,,", ",9,9,1")
    )
    assert len(read([clicks + clicks]).points) == 2  # saved twice


@pytest.mark.parametrize(
    "games, trackers, message",
    [
        ([GAME], ["time,x,y\n1.5,200,150"], "line 2: '1.5' is not a time by the clock"),
        ([GAME], ["time,x,y\n1.89609E+12,200,150"], "with all its digits"),
        ([GAME], [f"time,x,y\n{SECONDS + 3600},200,150"], "13:00:01.*12:00:00.*same clock"),
        ([GAME], [f"time,x,y\n{SECONDS},0.3,1.1"], "screen's pixels"),
        ([GAME], [f"when,x,y\n{SECONDS},200,150"], "no column 'time'"),
        ([GAME, GAME], [], "one game"),
        ([GAME, GAME], ["time,x,y"], "one --gaze_tracker for each"),
        ([GAME, GAME.replace("tracker", "clicks")], [], "Clicks are not gaze"),
        ([GAME.replace(",y,p", ",z,p")], [], "line 2: the answer is not"),
        ([GAME.replace("tracker,2", "tracker,inf")], [], "line 2: the answer is not"),
        ([GAME.replace("400", "0")], [], "line 2: the photo's place"),
    ],
)
def test_faulty_files_name_the_cause(read, games, trackers, message):
    with pytest.raises(UserError, match=message):
        read(games, *trackers)


def clicks_at(photo, *places):
    row = ROW.replace("a,", f"{photo},", 1).replace("tracker", "clicks")
    return [row.replace(",,,", f",{x},150,{n}") for n, x in enumerate(places, 1)]


@pytest.mark.parametrize("saves", [1, 2])
def test_a_sorted_file_keeps_every_click(read, saves):
    rows = (clicks_at("a", 200, 300, 200) + clicks_at("b", 400, 400)) * saves
    for seed in range(5):
        random.Random(seed).shuffle(rows)
        points = read([GAME.replace(ROW, "".join(rows))]).points
        found = [(point.photo, point.x) for point in points]
        assert found == [("a", 0.25), ("a", 0.25), ("a", 0.5), ("b", 0.75), ("b", 0.75)]


def test_clicks_without_numbers_are_lost_only_if_alike_and_with_a_warning(read, caplog):
    first, second, third = clicks_at("a", 200, 300, 200)
    lines = [",".join(page.HEADER), first, *clicks_at("b", 400), second, third]
    unnumbered = [line.rpartition(",")[0] for line in lines]
    assert len(read(["\n".join(unnumbered[:-1])]).points) == 3 and not caplog.text
    assert len(read(["\n".join(unnumbered)]).points) == 3
    assert "rows that are alike count as one" in caplog.text


@pytest.mark.parametrize(
    "seconds, blank, missed",
    [
        (range(11), [], ""),
        (range(11), [3], ""),
        (range(10), [], "c"),
        (range(5), [], "bc"),
        (range(11), range(5, 11), "bc"),
        (range(4, 11), [], "ab"),
        ([0, 1, 9, 10], [], "b"),
    ],
    ids=["whole", "blink", "last", "stops", "loses the eyes", "starts late", "pauses"],
)
def test_a_recording_that_misses_questions_says_so(read, caplog, seconds, blank, missed):
    def at(second):
        return (NOON + datetime.timedelta(seconds=second)).isoformat()

    rows = ""
    for photo, start, end in ("a", 0, 2), ("b", 2, 10), ("c", 10, 11):
        rows += ROW.replace("a,", f"{photo},", 1).replace(
            f"{START},{END}", f"{at(start)},{at(end)}"
        )
    samples = [f"{at(n + 0.5)},{',' if n in blank else '200,150'}\n" for n in seconds]
    played = read([GAME.replace(ROW, rows)], "time,x,y\n" + "".join(samples))
    assert "".join(answer.photo for answer in played.answers if answer.lacks_samples) == missed
    shown = wording.looks({"beside_people": {}}, {"gaze": None, "game": played.counts()})
    for text in caplog.text, str(shown):
        assert (f"misses all or part of {len(missed)} of" in text) == bool(missed)
