import pytest
from PIL import Image

from chrf_jax import UserError
from chrf_jax.data import checklists, prompts, splits
from chrf_jax.settings.data import DataSettings
from chrf_jax.utils.taxonomy import table_of

TITS = (("Paridae", "Parus major"), ("Paridae", "Poecile palustris"), ("Corvidae", "Pica pica"))
CHECKLIST = """\
Birds of the valley

No.;Common name;Scientific name;Family;Notes
1;Great Tit;Parus major;Paridae;breeds
2;Marsh Tit;Poecile palustris;Paridae;
3;Magpie;Pica pica;Corvidae;rare in winter
"""


def read(folder, checklist, photos=None, keep=True, **data):
    (folder / "list.csv").write_text(checklist)
    for number, names in enumerate(photos or ()):
        (folder / "photos" / names).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / "photos" / names / f"{number}.png")
    root = str(folder / "photos") if photos else ""
    listed = str(folder / "list.csv")
    return splits.opened(
        DataSettings(
            name="own", root=root, taxonomy=listed, keep_classes_without_photos=keep, **data
        )
    )


def test_a_checklist_gives_its_ranks_and_its_common_names(tmp_path):
    tree = read(tmp_path, CHECKLIST).taxonomy
    assert tree.paths == TITS
    common = checklists.common_names(table_of(tmp_path / "list.csv"), tree)
    assert common == {
        "Parus major": "Great Tit",
        "Poecile palustris": "Marsh Tit",
        "Pica pica": "Magpie",
    }


@pytest.mark.parametrize("keep, classes", [(True, TITS), (False, TITS[::2])])
def test_classes_without_photos_stay_only_if_asked(tmp_path, keep, classes):
    assert read(tmp_path, CHECKLIST, ["Parus major", "Pica pica"], keep).taxonomy.paths == classes


def test_photos_may_go_by_common_names(tmp_path):
    dataset = read(tmp_path, CHECKLIST, ["Great Tit", "Magpie"])
    assert dataset.paths() == {(*TITS[0], "Great Tit"), (*TITS[2], "Magpie")}


@pytest.mark.parametrize(
    "listed", ["Great Tit\nMagpie\nJay\n", "Tits,Great Tit\nTits,Marsh Tit\nCrows,Jay\n"]
)
def test_a_list_without_a_heading_does_not_lose_its_first_class(tmp_path, listed):
    with pytest.raises(UserError, match="may be a class and not a heading"):
        read(tmp_path, listed)


def test_a_new_class_with_its_lineage_is_added_but_a_typo_is_not(tmp_path):
    listed, columns = "family,species\nParidae,Parus major\nCorvidae,Pica pica\n", "family,species"
    dataset = read(tmp_path, listed, ["Turdidae/Turdus merula"], level_columns=columns)
    assert dataset.taxonomy.paths[-1] == ("Turdidae", "Turdus merula")
    with pytest.raises(UserError, match="lacks Parus majer"):
        read(tmp_path, listed, ["Paridae/Parus majer"], level_columns=columns)


@pytest.mark.parametrize(
    "path, common, expected",
    [
        (
            ("Paridae", "Parus", "Parus major"),
            "Great Tit",
            ["a Great Tit", "Paridae Parus major with common name Great Tit", "Parus"],
        ),
        (
            ("Laridae", "Larus", "062.Herring_Gull"),
            "",
            ["a Herring Gull", "Laridae Larus Herring Gull", "Larus"],
        ),
        (
            ("Boeing", "737", "737-800 {name}"),
            "",
            ["a 737-800 {name}", "Boeing 737 737-800 {name}", "737"],
        ),
    ],
)
def test_prompts_use_the_common_name_and_the_lineage(path, common, expected):
    levels = "family", "genus", "species"
    assert prompts.worded("a {name} | {lineage}|{Genus}", levels, path, common) == expected


@pytest.mark.parametrize(
    "checklist",
    [
        "name\nMagpie\nTit, Great\nRaven\nWren\n",
        'name\nMagpie\n"Tit, Great"\nRaven\nWren\n',
        "```csv\nname\nTit, Great\nMagpie\nRaven\nWren\n```\n",
    ],
)
def test_in_a_single_column_a_comma_is_text(tmp_path, checklist):
    names = read(tmp_path, checklist).taxonomy.names[-1]
    assert sorted(names) == ["Magpie", "Raven", "Tit, Great", "Wren"]


def test_a_title_above_a_single_column_does_not_make_its_heading_a_class(tmp_path):
    with pytest.raises(UserError, match="line 3: 'Name' looks like the heading"):
        read(tmp_path, "Garden species\n\nName\nMagpie\nRaven\n")
