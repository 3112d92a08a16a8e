"""Runs one or two models on the same photos, to measure them and to draw any of the photos."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from PIL import Image

from chrf_jax.data import images
from chrf_jax.evaluation import selective
from chrf_jax.evaluation.results import Results
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.inference import evaluate
from chrf_jax.inference.model import Model, in_jax, score
from chrf_jax.runs.layout import RESULTS_FILE
from chrf_jax.tools.explain import attention, figures, game_scores, mistakes
from chrf_jax.tools.explain.attention import Attention
from chrf_jax.tools.explain.attention_means import AttentionMeans
from chrf_jax.tools.explain.figures import Extras, Figure, Guess
from chrf_jax.tools.explain.photo_sets import PhotoSet, evenly
from chrf_jax.utils import privacy
from chrf_jax.utils.progress import image_bar, with_image_bar


class Explainer:
    """Its models, results and scored photos go by the name that the report gives each run."""

    def __init__(self, models: Mapping[str, Model], photos: PhotoSet) -> None:
        self.models = models
        self.photos = photos
        self.first_run = next(iter(models.values())).run
        self.taxonomy = self.first_run.taxonomy
        self.results: dict[str, Results | None] = {}
        self.scored: dict[str, ScoredPhotos] = {}
        for name, model in models.items():
            self.results[name], self.scored[name] = _evaluate(model, photos)

    def measure(self) -> dict[str, Any]:
        """Gives the content of measures.json."""
        gaze = self.photos.gaze
        games = self.photos.games
        runs = []
        for name, model in self.models.items():
            means = self._measure_attention(model)
            game = game_scores.score(games.answers, self.photos.records, model) if games else None
            runs.append(
                {
                    "name": name,
                    "preset": privacy.masked(model.run.settings.preset),
                    "step": model.backend.step,
                    "results": _without_private_paths(self.results[name]),
                    "empty_maps": dict(means.empty_maps),
                    "measures": means.of_all_photos.with_intervals(),
                    "beside_people": means.beside_people.with_intervals(),
                    "game": game,
                }
            )
        return {
            "split": "test" if self.photos.is_labelled else None,
            "photos": len(self.photos.records),
            "levels": self.taxonomy.levels,
            "unknown_classes": self.photos.unknown_classes,
            "gaze": {"rows": gaze.rows, "used": means.gaze_points} if gaze else None,
            "game": games.counts() if games else None,
            "runs": runs,
        }

    def choose_examples(self, most: int) -> dict[str, list[int]]:
        """Gives the indices of test photos to draw. Only mistakes are chosen for what they show."""
        records = self.photos.records
        looked_at = self.photos.gaze.points if self.photos.gaze else {}
        with_gaze = [index for index, record in enumerate(records) if record.id in looked_at]
        first_scored = next(iter(self.scored.values()))
        return {
            "examples": evenly(range(len(records)), most),
            "gaze": evenly(with_gaze, most),
            "mistakes": mistakes.worst(first_scored, most),
        }

    def draw(self, indices: Sequence[int], extras: Extras) -> Iterator[Figure]:
        records = [self.photos.records[index] for index in indices]
        by_model = [attention.of_photos(in_jax(model), records) for model in self.models.values()]
        with image_bar("Drawing", len(indices)) as bar:
            for index, *attentions in zip(indices, *by_model, strict=True):
                yield self._figure(index, attentions, extras)
                bar.update()

    def photo(self, index: int) -> Image.Image:
        file = self.photos.records[index].image
        return images.as_a_run_sees(file, self.first_run.settings.images)

    def _figure(self, index: int, attentions: Sequence[Attention], extras: Extras) -> Figure:
        record = self.photos.records[index]
        photo = self.photo(index)
        taxonomy = self.taxonomy
        figure = Figure(privacy.masked(record.id), summary=[], details=[])

        gaze = self.photos.gaze
        fixations = gaze.on(record.id, attentions[0].size) if gaze else []
        if fixations:
            figure.summary.append(figures.people_row(photo, fixations, taxonomy.levels))
        for name, looked in zip(self.models, attentions, strict=True):
            guesses = _best_guesses(self.scored[name], index)
            figure.summary.append(
                figures.levels_row(photo, name, looked, guesses, record.labels, taxonomy, extras)
            )
            if extras.regions:
                figure.details.extend(figures.region_rows(photo, name, looked, taxonomy.levels))
            if looked.maps.nodes:
                figure.details.append(figures.tree(photo, name, looked, taxonomy))
        return figure

    def _measure_attention(self, model: Model) -> AttentionMeans:
        records = self.photos.records
        means = AttentionMeans(self.taxonomy.levels, self.photos.annotations, self.photos.gaze)
        attentions = attention.of_photos(in_jax(model), records)
        attentions = with_image_bar("Measuring", len(records), attentions, lambda _: 1)
        for record, looked in zip(records, attentions, strict=True):
            means.add(record.id, looked)
        return means


def _evaluate(model: Model, photos: PhotoSet) -> tuple[Results | None, ScoredPhotos]:
    """Given photos have no labels, so with them the results are those that the run has stored."""
    run = model.run
    if photos.dataset is None:
        stored = run.results if run.has(RESULTS_FILE) else None
        return stored, score(model, photos.records)
    test_set = evaluate.TestSet(photos.dataset, "test", photos.records, (), ())
    results, scored = evaluate.measure(model, test_set, selective.rule_for(run.calibration))
    assert scored is not None  # a set of test photos is never empty
    return results, scored


def _without_private_paths(results: Results | None) -> Results | None:
    if results is None:
        return None
    changes = [privacy.masked_in(change) for change in results["recipe_changes"]]
    return results | {"recipe_changes": changes}


def _best_guesses(scored: ScoredPhotos, index: int) -> list[Guess]:
    is_calibrated = scored.calibration_photos > 0
    return [
        Guess(level.classes[index, 0], level.probabilities[index, 0], is_calibrated)
        for level in scored.main
    ]
