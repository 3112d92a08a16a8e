"""The `data` settings that say which photos there are, and what they show."""

import dataclasses
from typing import Literal

from chrf_jax.settings.schema import Amount, Share

WITHHELD = "(withheld from the export)"  # stands for `data.root`
DATA_TABLES = "data.taxonomy", "data.rename", "data.boxes"  # the settings that can name a file


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    """These settings choose the photos, their names and their splits. docs/data.md has examples."""

    name: str = "cub"
    """This data set is read if there is no `data.root`, and the results are held against it. It is
    `cub`, `aircraft`, `cars`, `butterfly`, `vegfru`, the demo's `drawn`, or `own`."""

    root: str = ""
    """The photos are read from this folder, table or archive, on a disk or in a `gs://` bucket.
    Several of them, separated by commas, are read together."""

    taxonomy: str = ""
    """This table puts a tree over flat classes, with a column for each level and a row for each
    class. It can also be the name of a tree that comes with the package, such as `cub_3level`.
    A model that uses names needs only this table, and no `data.root`."""

    keep_classes_without_photos: bool = False
    """A model that uses names can answer with every class of `data.taxonomy`. With false, and for
    any other model, the classes without photos are dropped."""

    prompt: str = "a photo of a {name}.|a photo of {lineage}."
    """A model that uses names compares photos with this text. `{name}` is a class's common name or
    else its own, `{lineage}` is all its names, and a level's heading, as in `{family}`, is its name
    there. Several wordings, separated by `|`, are averaged."""

    image_column: str = ""
    """This column of a table holds the photos' paths. Several columns, as in `Folder,File`, are
    joined into one path."""

    level_columns: str = ""
    """These columns are the levels of the tree, from coarse to fine, as in `family,species`. For
    folders it names each level, and `_` passes over one."""

    group_column: str = ""
    """Photos that agree in these columns form one group, such as a sighting or a burst."""

    group_gap: Amount = 0.0
    """Photos in one folder form a group if their EXIF times follow each other within this many
    seconds. With 0 the times are not used."""

    boxes: str = ""
    """Each box in this file, which is MegaDetector's JSON, COCO's or a table, is an example with
    its photo's labels. It can also name the columns of a box's left, top, width and height. If it
    is empty, the labels' own boxes are used, and with `none` every photo is used whole."""

    where: str = ""
    """Only the rows that meet these conditions are read. For example,
    `status=validated,checked,site!=lab` allows two statuses and bars one site."""

    rename: str = ""
    """Each row of this table has a name and its replacement, which is empty for "unknown"."""

    clean_names: bool = True
    """Spellings of one name become one class, and rows whose status marks a guess are left out.
    With false, names are taken as they are spelt."""

    placeholders_as_unknown: bool = True
    """A name such as `NA`, `?` or `Larus sp.` means that the photo is known only to the level
    above. With false, such names are classes."""

    keep_names: str = ""
    """These names stay classes although they look like placeholders, as in `unknown,NA`."""

    keep_groups: bool = True
    """A group of photos, or a set of near-duplicates, stays on one side of each split. With false,
    the data is split photo by photo."""

    download: bool = False
    """Photos that a table lists by their web addresses are downloaded."""

    unreadable_share: Share = 0.05
    """Unreadable photos are left out up to this share of all photos. More of them stop the run."""

    skip_unreadable: bool = False
    """Unreadable photos are left out however many there are."""

    split_by: Literal["content", "path"] = "content"
    """In data without a split, a photo's bytes or its group decide its side, so that it stays there
    when photos are added. With `path`, the exact share of each class is held out instead."""

    test_share: Share = 0.2
    """About this share of the photos is held out for testing, if the data has no split. With 0, the
    run learns from every photo, and a fit in closed form reports out-of-fold figures."""

    validation_share: Share = 0.0
    """This share of the training photos is held out to calibrate probabilities and novelty. Unless
    it is given, it is the share that comes closest to 1,000 photos within 5 to 20%. It is then 0
    for a published benchmark, for data with validation and test photos of its own, and with
    `data.test_share=0`."""

    @property
    def learns_from_all(self) -> bool:
        """Whether the run learns even from the test photos that the data brings."""
        return not self.test_share and self.split_by == "content"
