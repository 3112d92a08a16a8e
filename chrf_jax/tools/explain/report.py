"""Builds report.html: one page that needs no other file, no network and no script."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from chrf_jax.evaluation import classes
from chrf_jax.reporting import blocks, charts, markup
from chrf_jax.reporting.markup import Content, Markup, note, table, tag
from chrf_jax.tools.explain import curves, figures, figures_html, mistakes, wording
from chrf_jax.tools.explain.explainer import Explainer
from chrf_jax.tools.explain.figures import Row, Tile
from chrf_jax.tools.explain.wording import Measured

PAIRS_A_LEVEL = 10
MISTAKES_A_CLASS = 3  # photos that show what a weak class is taken for
THUMBNAIL_SIDE = 160  # pixels
HOW_TO_READ = (
    "Each map shows where the model looked to name the photo at that level. Below it are the "
    "model's guess and its probability. A score, from 0 to 1, stands in for that if no held-out "
    "photos have calibrated the model."
)
GALLERIES = {
    "photos": HOW_TO_READ,
    "examples": f"These are taken evenly from the test photos. {HOW_TO_READ}",
    "mistakes": "These photos are wrong at the most levels and, among those, most confidently.",
    "gaze": "The first row of each photo shows where people looked or clicked.",
}


def page(
    explainer: Explainer, measured: Measured, galleries: Mapping[str, Sequence[Markup]]
) -> str:
    """galleries: each kind's figures, as `figures_html.figure` gives them."""
    runs = measured["runs"]

    def gallery(kind: str) -> list[Content]:
        if not galleries.get(kind):
            return []
        return [note(GALLERIES[kind]), figures_html.colour_bar(), galleries[kind]]

    def in_words(words: Callable[[Measured, Measured], list[blocks.Block]]) -> list[Content]:
        return _run_by_run({run["name"]: blocks.as_html(words(run, measured)) for run in runs})

    def of_each_run(section: Callable[[Explainer, str], list[Markup]]) -> list[Content]:
        return _run_by_run({name: section(explainer, name) for name in explainer.models})

    left_out = blocks.as_html(wording.left_out(measured))
    how_many_drawn = blocks.as_html(wording.given_photos(measured))
    sections: dict[str, list[Content]] = {
        "Summary": [*in_words(wording.accuracy), *left_out],
        "Weakest classes": of_each_run(_weakest_classes),
        "Your photos": [*how_many_drawn, *gallery("photos")],
        "Where the model looks": gallery("examples"),
        "Worst mistakes": gallery("mistakes"),
        "Beside people's looks": [*gallery("gaze"), *in_words(wording.looks)],
        "Beside people's answers": in_words(wording.game),
    }
    if explainer.photos.is_labelled:
        sections["Most confused pairs"] = of_each_run(_confused_pairs)
        sections["Accuracy along the tree"] = of_each_run(_along_tree)
        sections["Each class"] = of_each_run(_each_class)
    sections["Attention in numbers"] = in_words(wording.attention)
    sections["Training"] = of_each_run(_training_curves)

    filled = [(title, content) for title, content in sections.items() if content]
    title = " beside ".join(explainer.models)
    body = tag("h1", title), markup.sections(filled)
    return markup.page(title, body, "tools/explain/report.css")


def _run_by_run(contents: Mapping[str, Sequence[Markup]]) -> list[Content]:
    """Puts each run's content under its name, if there are two runs."""
    parts: list[Content] = []
    for name, content in contents.items():
        if content and len(contents) > 1:
            parts.append(tag("h3", name))
        parts += content
    return parts


def _weakest_classes(explainer: Explainer, run_name: str) -> list[Markup]:
    results = explainer.results[run_name]
    if not results or not results["hardest"]:
        return []
    cards = []
    for weak in results["hardest"]:
        name = tag("h4", weak["name"])
        score = f"{weak['right']} of {weak['photos']} right. Most often taken for "
        card = [name, tag("p", score, tag("strong", weak["taken_for"]), ".")]
        if explainer.photos.is_labelled:
            photos = _photos_of_mistake(explainer, run_name, weak["name"], weak["taken_for"])
            card.append(figures_html.row(photos))
        cards.append(tag("div", card))
    return [
        note("These are the classes of the finest level that the model most often gets wrong."),
        tag("div", cards, class_="weakest"),
    ]


def _photos_of_mistake(explainer: Explainer, run_name: str, name: str, taken_for: str) -> Row:
    """Shows photos of a class that were taken for another, and then one that is the other."""
    scored = explainer.scored[run_name]
    names = explainer.taxonomy.distinct_names[-1]
    label = names.index(name)
    other = names.index(taken_for)

    def thumbnail(index: int, caption: str) -> Tile:
        return Tile(figures.shrunk(explainer.photo(index), THUMBNAIL_SIDE), caption)

    mistaken = mistakes.taken_for(scored, label, other)[:MISTAKES_A_CLASS]
    tiles = [thumbnail(index, "mistaken") for index in mistaken]
    named_rightly = mistakes.taken_for(scored, other, other)
    if named_rightly:
        tiles.append(thumbnail(named_rightly[0], f"a real {taken_for}"))
    return Row(tiles)


def _confused_pairs(explainer: Explainer, run_name: str) -> list[Markup]:
    taxonomy = explainer.taxonomy
    tables = []
    for depth in reversed(range(len(taxonomy.levels))):
        pairs = mistakes.confusions(explainer.scored[run_name], taxonomy, depth, PAIRS_A_LEVEL)
        if pairs:
            header = taxonomy.levels[depth], "taken for", "photos", "the other way"
            tables.append(table([header, *pairs], labels=2))
    return tables


def _along_tree(explainer: Explainer, run_name: str) -> list[Markup]:
    coarsest = mistakes.along_tree(explainer.scored[run_name], explainer.taxonomy)
    return [
        note(
            "This is how many of each class's photos are named rightly at its own level, the "
            "worst class first. Open a class to see those below it."
        ),
        tag("div", map(_branch, coarsest), class_="classes"),
    ]


def _branch(branch: mistakes.Branch) -> Markup:
    share = branch.right / branch.photos
    line = (
        tag("span", branch.name, class_="name"),
        tag("span", tag("span", style=f"width:{share:.1%}"), class_="bar"),
        tag("span", f"{share:.0%}"),
        tag("span", f"{branch.right}/{branch.photos}"),
    )
    if not branch.children:
        return tag("div", line, class_="class")
    below = tag("div", map(_branch, branch.children), class_="below")
    return tag("details", tag("summary", line, class_="class"), below)


def _each_class(explainer: Explainer, run_name: str) -> list[Markup]:
    taxonomy = explainer.taxonomy
    training_photos = explainer.models[run_name].run.training_photos
    by_level = defaultdict(list)
    for row in classes.rows(explainer.scored[run_name], taxonomy, training_photos):
        by_level[row.level].append(row)

    header = ["class", "most often taken for", "training photos", "test photos"]
    header += ["precision, %", "recall, %"]
    parts = [
        note(
            "Recall is the share of a class's photos that get its name, and the lowest comes "
            "first. Precision is the share of the photos given that name that really are of it."
        )
    ]
    for level in reversed(taxonomy.levels):
        rows = sorted(by_level[level], key=lambda row: (row.recall is None, row.recall))
        cells = [_class_cells(row) for row in rows]
        parts.append(tag("details", tag("summary", level), table([header, *cells], labels=2)))
    return parts


def _class_cells(row: classes.ClassRow) -> list[str]:
    taken_for = f"{row.taken_for} ({row.taken_for_photos})" if row.taken_for else ""
    numbers = row.training_photos, row.test_photos, row.precision, row.recall
    return [row.lineage, taken_for] + ["" if number is None else str(number) for number in numbers]


def _training_curves(explainer: Explainer, run_name: str) -> list[Markup]:
    drawn = [charts.draw(chart) for chart in curves.read(explainer.models[run_name].run)]
    if not drawn:
        return []
    return [
        note(
            "A step is one update of the model. The loss is the error that training lowers, and "
            "cross-entropy is the part of it that comes from naming. The learning rate is the "
            "size of an update."
        ),
        tag("div", drawn, class_="charts"),
    ]
