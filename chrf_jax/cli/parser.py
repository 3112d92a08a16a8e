"""Every command and its flags."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from chrf_jax import __version__

OVERRIDES = "Any setting is a flag too, such as --config.train.batch_size=16: see docs/settings.md."
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".pkl", ".pickle"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee {self.prog} --help.\n")


def make_parser() -> Parser:
    parser = Parser(prog="chrf", description="Recognises things that sit in a tree of names.")
    parser.add_argument("--version", action="version", version=f"chrf_jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    repeated: dict[str, Any] = {"action": "append", "default": []}

    def command(name: str, summary: str, configured: bool = False) -> Parser:
        epilog = OVERRIDES if configured else None
        added = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        if configured:
            added.add_argument(
                "--config",
                required=True,
                help="PRESET or FILE.py, then :VARIANT,VARIANT; or a RUN to repeat",
            )
        return added

    data = command("data", "Show what training would make of some photos, without training.")
    data.add_argument("paths", metavar="PATH", nargs="+", help="a folder, a table or an archive")
    data.add_argument(
        "--format",
        choices=["text", "csv"],
        default="text",
        help="csv gives a row a photo: its path, split, group and names",
    )
    data.epilog = "It takes flags such as --config.data.where=status=ok: see docs/data.md."

    train = command("train", "Train and test a model. The same command resumes.", configured=True)
    train.add_argument(
        "--workdir", help="the run folder (default: runs/PRESET-seedN, or a new one beside it)"
    )

    evaluate = command("eval", "Measure a run on every image of a split.")
    evaluate.add_argument("run", metavar="RUN")
    evaluate.add_argument("--data", help="other data, matched to the run's classes by name")
    evaluate.add_argument("--split", choices=["test", "val", "train"], default="test")
    evaluate.add_argument("--output", help="a new folder for results.json and the tables")

    predict = command("predict", "Name photos.")
    predict.add_argument("run", metavar="RUN")
    predict.add_argument("photos", metavar="PHOTO_FOLDER_OR_TABLE", nargs="+")
    predict.add_argument(
        "--format",
        choices=["table", "csv", "xlsx", "jsonl", "megadetector"],
        help="default: as --output ends, or csv for a table of photos, or else table",
    )
    predict.add_argument("--output", metavar="FILE", help="write here; the same command resumes")
    predict.add_argument("--only", metavar="NAMES", help="answer from these: A,B or a file of them")
    predict.add_argument("--group_column", help="the table's columns of sightings: one answer each")
    predict.add_argument("--image_column", help="its column of photos, or several: FOLDER,FILE")
    predict.add_argument(
        "--group_gap",
        type=float,
        metavar="SECONDS",
        help="one answer for the photos of a folder whose EXIF times are this close",
    )
    predict.add_argument(
        "--boxes",
        metavar="FILE",
        default="",
        help="answer each box in MegaDetector's or COCO's JSON, or in a table; none ignores boxes",
    )
    predict.add_argument(
        "--subjects", type=int, default=1, metavar="N", help="answer up to N subjects in a photo"
    )
    predict.add_argument(
        "--counts", metavar="FILE", help="write each class's sightings by folder and by day"
    )
    predict.add_argument("--sort", metavar="DIR", help="link the photos into class folders there")
    predict.add_argument("--copy", action="store_true", help="with --sort: copy in place of links")
    predict.add_argument("--top_k", type=int, default=1, help="names to give at each level")
    predict.add_argument(
        "--decode",
        choices=["tree", "independent"],
        default="tree",
        help="the best path through the tree (default), or each level by itself",
    )

    for shared in evaluate, predict:
        shared.add_argument(
            "--min_confidence",
            type=float,
            metavar="P",
            help="answer only as deep as a name has this probability, such as 0.9",
        )
        shared.add_argument(
            "--accuracy",
            type=float,
            metavar="A",
            help="answer only as deep as makes this share of answers right, such as 0.95",
        )

    explain = command("explain", "Show where a run looks, and measure it.")
    explain.add_argument("run", metavar="RUN")
    explain.add_argument(
        "photos", metavar="PHOTO_OR_FOLDER", nargs="*", help="default: the test photos"
    )
    explain.add_argument("--output", required=True, help="a new folder for the pictures and report")
    explain.add_argument("--data", help="other data, matched to the run's classes by name")
    explain.add_argument("--beside", metavar="RUN", help="a second run, to show beside the first")
    explain.add_argument("--regions", action="store_true", help="also draw each single region")
    explain.add_argument("--crop", action="store_true", help="also draw the second view's crop")
    explain.add_argument(
        "--examples", type=int, default=8, help="photos of each kind to draw; a folder gives more"
    )
    explain.add_argument(
        "--gaze", metavar="TABLE", help="saved games, or fixations on the test photos", **repeated
    )
    explain.add_argument(
        "--gaze_tracker", metavar="TABLE", help="an eye tracker's samples for each game", **repeated
    )
    explain.add_argument("--gaze_screen", default="1280x720", metavar="WxH", help="in pixels")
    explain.add_argument(
        "--gaze_placement",
        choices=["fit", "stretch", "centre"],
        default="fit",
        help="how a photo sat on that screen",
    )

    game = command("game", "Write a page in which people name test photos, level by level.")
    game.add_argument("run", metavar="RUN", nargs="?", help="take this run's test photos and tree")
    game.add_argument("--data", help="the photos, if there is no RUN or they are not its own")
    game.add_argument("--output", required=True, help="a new folder for index.html")
    game.add_argument("--count", type=int, default=20, help="how many photos (default: 20)")
    game.add_argument("--choices", type=int, default=4, help="the most names offered (default: 4)")
    game.add_argument("--seed", type=int, default=0, help="picks the photos and the choices")
    game.add_argument(
        "--looks",
        choices=["clicks", "tracker"],
        default="clicks",
        help="record clicks that sharpen a blurred photo, or what an eye tracker's CSV needs",
    )

    review = command("review", "Write a page in which you check and correct a run's answers.")
    review.add_argument("run", metavar="RUN")
    review.add_argument("photos", metavar="PHOTO_FOLDER_OR_TABLE", nargs="+")
    review.add_argument("--output", required=True, help="a new folder for index.html")
    review.add_argument("--data", help="where the run's own photos are, if they have moved")
    review.add_argument("--group_column", help="the table's columns of sightings")
    review.add_argument("--image_column", help="its column of photos, or several: FOLDER,FILE")
    review.add_argument(
        "--group_gap",
        type=float,
        metavar="SECONDS",
        help="one sighting of the photos of a folder whose EXIF times are this close",
    )
    review.add_argument(
        "--accuracy",
        type=float,
        metavar="A",
        help="the share of the model's answers that must be right, such as 0.95",
    )

    audit = command("audit", "Find wrong labels, duplicates and small classes, and correct them.")
    audit.add_argument("run", metavar="RUN")
    audit.add_argument("--output", required=True, help="a new folder for the tables and the page")
    audit.add_argument("--data", help="other data, with its own classes")
    audit.add_argument("--suspects", type=int, default=200, help="the most that the page lists")

    export = command("export", "Write a small folder that stands in for the run.")
    export.add_argument("run", metavar="RUN")
    export.add_argument("--output", required=True, help="a new folder, local or gs://")
    export.add_argument(
        "--format",
        choices=["safetensors", "onnx"],
        default="safetensors",
        help="onnx writes model.onnx, which runs without JAX",
    )
    export.add_argument("--int8", action="store_true", help="with onnx: smaller and faster")
    export.add_argument(
        "--data", help="with --int8: where the run's photos are, if they have moved"
    )

    check = command("check", "Test that this machine computes rightly, and what a run will cost.")
    check.add_argument("--config", help="PRESET or FILE.py, then :VARIANT,VARIANT: the run to cost")
    check.add_argument("--workdir", help="a folder, local or gs://, in which to try a checkpoint")
    check.add_argument("--output", metavar="FILE.json", help="write the findings here too")
    check.epilog = OVERRIDES

    study = command("study", "Train many runs, and report on them. The same command resumes.")
    study.add_argument(
        "targets",
        metavar="RUN_OR_LIST",
        nargs="+",
        help="as train's --config; or LIST.txt, or a shipped list such as chrf_table1",
    )
    study.add_argument("--runs", required=True, metavar="DIR", help="for the runs and the report")
    study.add_argument("--seeds", default="0", help="such as 0,1,2 (default: 0)")
    study.add_argument("--sweep", metavar="KEY=A,B", help="a run for each value", **repeated)
    study.add_argument("--data", metavar="PRESET=PATH", help="that preset's data.root", **repeated)
    study.add_argument("--side_by_side", action="store_true", help="one run on each device")
    study.add_argument("--dry_run", action="store_true", help="only check, and list what is to do")
    study.add_argument("--devices", type=int, metavar="N", help="with --dry_run: check for so many")
    study.add_argument("--skip_data_check", action="store_true", help="if the data is elsewhere")
    study.epilog = "Flags after -- go to every run, such as -- --config.train.epochs=10."

    compare = command("compare", "Say how runs differ, and whether one is really better.")
    compare.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run, or a folder of runs; the others are set against the first",
    )
    compare.add_argument(
        "--format",
        choices=["markdown", "csv", "latex", "tabular", "html"],
        default="markdown",
        help="latex is a whole document, and tabular only the table of results",
    )
    compare.add_argument("--output", metavar="DIR", help="also write a study's four reports here")

    prepare = command("prepare", "Write a data set as TFDS ArrayRecord files.", configured=True)
    prepare.add_argument("--output", required=True, help="a new folder, local or gs://")

    for shared in train, evaluate, predict, explain, review, audit, export, check, study, prepare:
        shared.add_argument(
            "--trust_code",
            action="store_true",
            help="run the Python files in a model that you did not train on this machine",
        )

    for shared in train, evaluate, check, study:
        hosts = shared.add_argument_group("several hosts")
        hosts.add_argument("--multihost", action="store_true", help="join a TPU pod or Slurm job")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or name host 0 yourself")
        hosts.add_argument("--num_hosts", type=int, help="with --coordinator")
        hosts.add_argument("--host_id", type=int, help="with --coordinator, from 0")
    return parser


def _flag_for_each_table(arguments: Sequence[str]) -> list[str]:
    """Reads `--gaze a.csv b.csv` as two flags. `nargs` would also take a run or a photo."""
    spelt: list[str] = []
    flag = ""
    for argument in arguments:
        is_table = argument.lower().endswith(TABLE_SUFFIXES)
        if argument.startswith("-"):
            flag = argument.partition("=")[0]
        elif is_table and flag in ("--gaze", "--gaze_tracker") and spelt[-1] != flag:
            spelt.append(flag)
        spelt.append(argument)
    return spelt


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    command_line = ["chrf", *arguments]
    if arguments and arguments[0].startswith("--") and arguments[0] not in ("--help", "--version"):
        arguments = ["train", *arguments]
    parser = make_parser()
    overrides, others, for_runs = {}, [], []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--" and arguments[0] == "study":
            for_runs = list(remaining)
        elif argument.startswith("--config."):
            key, equals, value = argument.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(remaining, "--")
            if not equals and overrides[key].startswith("--"):
                parser.error(f"{argument} needs a value, as in {argument}=VALUE")
        else:
            others.append(argument)
    known = argparse.Namespace(overrides=overrides, for_runs=for_runs, command_line=command_line)
    flags, left = parser.parse_known_args(_flag_for_each_table(others), known)
    listed = next((name for name in ("photos", "targets", "paths") if name in flags), None)
    if listed and not any(word.startswith("-") for word in left):
        getattr(flags, listed).extend(left)  # argparse takes only those before the first flag
    elif left:
        parser.error(f"unrecognized arguments: {' '.join(left)}")
    without_run = flags.command in ("data", "study") or (flags.command == "game" and not flags.run)
    if overrides and "config" not in flags and not without_run:
        parser.error(f"{flags.command} takes no --config flags: a run keeps its settings")
    return flags
