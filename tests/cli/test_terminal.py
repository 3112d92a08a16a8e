"""What the commands say, and that their hints work when they are pasted."""

import io
import logging
import re
import shlex
import sys
import time

import pytest
from support import predictions, read_results

from chrf_jax.cli import heartbeat
from chrf_jax.reporting import blocks, summary


@pytest.fixture
def train(tiny, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *flags: command("train", *tiny["solved"], *flags)


def test_training_ends_in_plain_words_and_with_commands_that_work(train, command):
    out = train().out
    assert "Tested on 12 photos that it had not seen." in out
    assert re.search(r"\n  sort +5 +100% +76 to 100\n", out)  # Wilson's, for 12 of 12
    assert not re.search("step 1|hAURC|wAP|one_view|top-1", out)
    lines = re.findall(r"^(?:Next:)? +chrf (.*)", out, re.MULTILINE)
    assert [line.split()[0] for line in lines] == ["predict", "explain"]
    for line in lines:
        command(*shlex.split(line))
    assert train().out.endswith("--output=runs/fast-seed0/explained-2\n")


@pytest.mark.slow
def test_another_run_takes_a_new_folder_and_each_command_finds_its_own_again(train, tmp_path):
    other, third = "--config.train.ridge_penalty=1", "--config.data.test_share=0.3"
    for flags in [], [other], [third]:
        train(*flags)
    names = "fast-seed0", "fast-seed0-2", "fast-seed0-3"
    assert tuple(sorted(folder.name for folder in (tmp_path / "runs").iterdir())) == names
    assert "fast-seed0-2 is finished" in train(other).err
    (tmp_path / "runs/fast-seed0").rename(tmp_path / "away")
    assert "fast-seed0-3 is finished" in train(third).err


@pytest.mark.slow
def test_the_hardest_classes_are_those_of_the_predictions(finished):
    run = finished("acnet")
    results, rows = read_results(run), predictions(run)
    wrong = [row for row in rows if row["right_species"] == "0"]
    assert {each["name"] for each in results["hardest"]} == {row["true_species"] for row in wrong}
    for each in results["hardest"]:
        mistakes = [
            row["predicted_species"] for row in wrong if row["true_species"] == each["name"]
        ]
        assert (each["photos"], each["right"]) == (5, 5 - len(mistakes))
        assert mistakes.count(each["taken_for"]) == max(map(mistakes.count, mistakes))
    assert wrong and "Hardest: " in blocks.as_text(summary.of_results(results, "acnet_cub"))


@pytest.mark.parametrize(
    "top1, shown", [(99.96, "99.9%"), (99.6, "99.6%"), (0.2, "0.2%"), (87.4, "87%")]
)
def test_rounding_does_not_make_a_model_perfect(finished, top1, shown):
    results = read_results(finished("solved"))
    results["top1"]["sort"] = top1
    assert re.search(rf"sort +5 +{shown} ", blocks.as_text(summary.of_results(results, "fast")))


def test_a_silent_step_is_told_of(monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENT_SECONDS", 0.05)
    out, err, logger = io.StringIO(), io.StringIO(), logging.getLogger("chrf_jax")
    with heartbeat.beating(out, err):
        monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(sys.stderr)])
        logger.setLevel(logging.INFO)
        print("A bar", end="", file=sys.stderr)
        deadline = time.monotonic() + 30
        while err.getvalue().count("Still working") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert re.match(r"A bar\nStill working \(\d+ s\)\.\nStill working", err.getvalue())
    assert not out.getvalue()
