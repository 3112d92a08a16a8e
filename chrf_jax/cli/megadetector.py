"""Answers in MegaDetector's format, which Timelapse and other tools for camera traps open."""

import collections
import json
from typing import Any

import chrf_jax
from chrf_jax.cli.answers import Answered, Entry
from chrf_jax.cli.prediction_formats import Format
from chrf_jax.data import matching, taxa
from chrf_jax.data.box_files import ANIMAL
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.questions import Questions
from chrf_jax.utils.boxes import WHOLE
from chrf_jax.utils.taxonomy import Taxonomy

FORMAT_VERSION = "1.4"


def as_megadetector(given: Questions, taxonomy: Taxonomy, calibrated: bool) -> Format:
    results = _Results(given, taxonomy, "probability" if calibrated else "score")
    return Format("", results.add, results.as_json)


class _Results:
    """Adds our classifications to the user's own file of boxes, or starts a new one."""

    def __init__(self, given: Questions, taxonomy: Taxonomy, sureness: str) -> None:
        self._given = given
        self._sureness = sureness
        self._source = given.megadetector or {}
        self._images = {image["file"].strip(): image for image in self._source.get("images", ())}
        for image in self._images.values():
            for detection in image.get("detections") or ():
                detection.pop("classifications", None)  # their numbers are another classifier's

        self._categories = dict(self._source.get("detection_categories") or {})
        if ANIMAL not in self._categories.values():
            free = max((int(key) for key in self._categories if key.isdigit()), default=0) + 1
            self._categories[str(free)] = ANIMAL
        self._animal = next(key for key, name in self._categories.items() if name == ANIMAL)
        classes = dict.fromkeys(
            matching.short(path) for level in taxonomy.lineages for path in level
        )
        self._numbers = {lineage: str(number) for number, lineage in enumerate(classes, 1)}

    def add(self, answered: Answered) -> str:
        question = answered.question
        for path in question.empty:
            self._detections(path)
        unreadable = answered.unreadable
        for path, box in zip(question.paths, question.boxes, strict=True):
            if path in unreadable:
                name = self._name(path)
                failed = {"file": name, "failure": "Failure image access", "detections": None}
                self._images.setdefault(name, failed)
                continue
            for entry in answered.entries:
                self._classify(path, box, entry)
        return ""

    def _name(self, path: str) -> str:
        return self._given.listed_as.get(path) or self._given.below_top(path)

    def _detections(self, path: str) -> list[dict[str, Any]]:
        name = self._name(path)
        image = self._images.setdefault(name, {"file": name})
        if image.get("detections") is None:
            image.pop("failure", None)
            image["detections"] = []
        return image["detections"]

    def _classify(self, path: str, given: GivenBox | None, entry: Entry) -> None:
        detections = self._detections(path)
        if given and given.detection:
            given.detection["classifications"] = self._classifications(entry)
            return
        if not given and _shows_nothing(entry):
            return
        # A sighting's entry has only the box of its first photo.
        found = entry["box"] if path == entry["path"] else WHOLE
        box = [float(share) for share in (given.box if given else found)]
        if all(detection["bbox"] != box for detection in detections):
            detection = {"category": self._animal, "conf": 1.0, "bbox": box}
            detections.append(detection | {"classifications": self._classifications(entry)})

    def _classifications(self, entry: Entry) -> list[tuple[str, float]]:
        """Gives the guesses at the answer's level or, without an answer, at the finest."""
        level = entry["answer"]["level"] if entry["answer"] else list(entry["levels"])[-1]
        guesses = sorted(entry["levels"][level], key=lambda guess: -guess[self._sureness])
        return [
            (self._numbers[matching.short(guess["lineage"])], round(guess[self._sureness], 4))
            for guess in guesses
        ]

    def as_json(self) -> bytes:
        ours = f"chrf_jax {chrf_jax.__version__}"
        info = {"format_version": FORMAT_VERSION, "detector": ours}
        if self._source:
            info = {"format_version": FORMAT_VERSION} | (self._source.get("info") or {})
            for key in "classifier_metadata", "classification_completion_time":
                info.pop(key, None)
        uses = collections.Counter(lineage[-1] for lineage in self._numbers)
        content = self._source | {
            "info": info | {"classifier": ours},
            "detection_categories": self._categories,
            "classification_categories": {
                number: lineage[-1] if uses[lineage[-1]] == 1 else "/".join(lineage)
                for lineage, number in self._numbers.items()
            },
            "classification_category_descriptions": {
                number: ";".join(lineage) for lineage, number in self._numbers.items()
            },
            "images": list(self._images.values()),
        }
        return (json.dumps(content, indent=1) + "\n").encode()


def _shows_nothing(entry: Entry) -> bool:
    answer = entry["answer"]
    return answer["name"].lower() in taxa.NOTHING_THERE if answer else entry["unknown"]
