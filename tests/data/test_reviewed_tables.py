"""Training reads a person's labels from a reviewed table, and never a model's."""

import shutil

import pytest

from chrf_jax.data import splits
from chrf_jax.settings.data import DataSettings

TABLE = """path,sort,Decided_By,left_out
0.png,gala,person,
1.png,beet,,
2.png,beet,Model,
3.png,beet,person,duplicate
4.png,beet,person,yes
5.png,,,
"""


@pytest.fixture
def folder(groceries, tmp_path):
    return shutil.copytree(groceries / "food/root/beet", tmp_path / "photos")


def ids(root, **settings):
    dataset = splits.opened(DataSettings(name="own", root=str(root), **settings))
    return [record.id for record in dataset.records()]


def test_guesses_and_what_was_left_out_are_read_only_if_asked_for(folder):
    table = folder / "reviewed.csv"
    table.write_text(TABLE)
    assert ids(table) == ids(table, clean_names=False) == ["0.png", "1.png"]
    assert ids(table, where="decided_by=person,model") == ["0.png", "2.png"]


def test_a_saved_table_does_not_change_what_its_folder_means(folder):
    (folder / "labels.csv").write_text("path,sort\n7.png,gala\n8.png,beet\n")
    (folder / "reviewed-20240501-120000.csv").write_text(TABLE)
    assert ids(folder) == ["7.png", "8.png"]
