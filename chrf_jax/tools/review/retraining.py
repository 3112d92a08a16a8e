"""Works out the command that trains on the saved tables. The page adds their names to it."""

import shlex

from chrf_jax.data.layouts import folders
from chrf_jax.data.options import Options
from chrf_jax.runs.run import Run
from chrf_jax.settings.data import DataSettings
from chrf_jax.tools.review.label_tables import LabelTable
from chrf_jax.tools.review.training_photos import Root
from chrf_jax.utils.taxonomy import Names


def start(run: Run, data: DataSettings, first: Root) -> str:
    """data: the settings under which the labelled photos were read."""
    words = ["chrf", "train", f"--config={run.folder}"]
    if run.settings.data.taxonomy != data.taxonomy:
        words.append(f"--config.data.taxonomy={data.taxonomy}")
    # A taxonomy names the levels of class folders, but not the columns to read in a later table.
    levels = first.table.columns.levels
    are_named = list(levels) != list(folders.level_names(len(levels)))
    if first.is_class_folders and are_named and not data.level_columns:
        words.append(f"--config.data.level_columns={','.join(levels)}")
    return shlex.join(words)


def flags_as_first_root(table: LabelTable, data: DataSettings) -> str:
    """The settings that name columns must fit the first root, so they change with it."""
    options = Options.of(data)
    changes: dict[str, Names] = {}
    if options.levels != table.columns.levels:
        changes["level_columns"] = table.columns.levels
    if options.image != table.columns.image and (options.image or len(table.columns.image) > 1):
        changes["image_column"] = table.columns.image
    if options.group and options.group != table.columns.group:
        changes["group_column"] = table.columns.group
    if any(condition.column not in table.spelt.headings for condition in options.where):
        changes["where"] = ()
    names_other_boxes = options.box_file or not table.original
    if table.has_boxes and data.boxes and names_other_boxes:
        changes["boxes"] = ()
    return " ".join(options.flag(key, ",".join(names)) for key, names in changes.items())
