"""The model card that goes with an export."""

import fnmatch
import json
import pathlib
from collections.abc import Iterator, Mapping, Sequence

from chrf_jax import backbones
from chrf_jax.evaluation import calibration
from chrf_jax.evaluation.results import Results
from chrf_jax.reporting import blocks, summary
from chrf_jax.runs import migration
from chrf_jax.runs.layout import ONNX_FILE, RESULTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.utils import tables
from chrf_jax.utils.tables import markdown_text

IMAGENET = "They were trained on ImageNet, whose terms are for non-commercial research."
TERMS = {  # by name on the Hugging Face hub
    "facebook/dinov2-*": "They are Meta's, under Apache-2.0.",
    "google/siglip*": "They are Google's, under Apache-2.0.",
    "timm/*.tv_in1k": f"They are torchvision's, under BSD-3-Clause. {IMAGENET}",
    "timm/*.a1_in1k": f"They are timm's, under Apache-2.0. {IMAGENET}",
    "google/vit-base-patch16-224": f"They are Google's, under Apache-2.0. {IMAGENET}",
    "microsoft/resnet-*": f"They are Microsoft's, under Apache-2.0. {IMAGENET}",
}
FEW_PHOTOS = 10

IN_JAX = """\
With chrf_jax installed, in this folder:

```bash
chrf predict . PHOTO
```"""

IN_ONNX = """\
In this folder, `chrf predict . PHOTO` names a photo. So does this, with onnxruntime and Pillow:

```python
import json, sys
import numpy as np, onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession("model.onnx")
meta = {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
resize, size, keep_aspect = map(meta["preparation"].get, ["resize", "size", "keep_aspect"])
photo = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")
w, h = (resize * side // min(photo.size) if keep_aspect else resize for side in photo.size)
left, top = (w - size) // 2, (h - size) // 2
square = photo.resize((w, h), Image.BILINEAR).crop((left, top, left + size, top + size))
outputs = session.run(meta["outputs"], {"pixels": np.array(square)[None]})
best = outputs[len(meta["levels"]) - 1][0].argmax()
for level, names, above, p in zip(meta["levels"], meta["names"], meta["ancestors"], outputs):
    print(level, names[above[best]], p[0, above[best]], sep="\\t")
```"""


def write(run: Run, contents: Mapping[str, bytes]) -> str:
    """contents: the export's other files."""
    settings, taxonomy = run.settings, run.taxonomy
    results = json.loads(contents[RESULTS_FILE]) if RESULTS_FILE in contents else None
    form = "ONNX" if ONNX_FILE in contents else "JAX"
    if results and "int8" in results:
        form += ", int8"
    counts = zip(taxonomy.levels, taxonomy.class_counts, strict=True)
    method, backbone = (_name(x) for x in (settings.model.method, settings.model.backbone))
    photos = run.training_photos[-1] if run.training_photos else None
    classes: list[Sequence[object]] = [taxonomy.levels, *taxonomy.paths]
    if photos:
        classes = [[*row, n] for row, n in zip(classes, ["training photos", *photos], strict=True)]
    sections = {
        f"# A model of {len(taxonomy.paths)} classes": (
            "It names a photo at these levels: "
            f"{', '.join(f'{markdown_text(level)} ({count})' for level, count in counts)}. "
            f"It is {method} on {backbone}, for squares of {settings.images.image_size} pixels, "
            f"trained with chrf_jax and exported for {form}."
        ),
        "## Use": IN_ONNX if ONNX_FILE in contents else IN_JAX,
        "## Data": (
            f"It was trained and validated on {len(run.seen_digests)} photos{_source(run)}. None "
            "is in this folder, which has only the hashes and signatures by which `chrf eval` "
            "knows them again."
        ),
        "## Measured accuracy": _accuracy(results, settings.preset),
        "## Limits": "\n".join(f"- {limit}" for limit in _limits(run, photos)),
        "## Terms": _terms(run),
        "## Classes": tables.as_markdown(classes),
    }
    return "\n".join(f"{title}\n\n{text.rstrip()}\n" for title, text in sections.items())


def _name(path: str) -> str:
    """Without the folders of its author's machine."""
    return markdown_text("+".join(pathlib.PurePosixPath(x).name for x in backbones.parts(path)))


def _source(run: Run) -> str:
    """Names a benchmark. The name of a user's folder is private."""
    if run.provenance["data_note"]:
        return ""
    return f" of the benchmark {markdown_text(run.settings.data.name)}"


def _accuracy(results: Results | None, preset: str) -> str:
    if not results:
        return "None: the run was not finished. `chrf eval` measures it."
    return blocks.as_markdown(summary.of_results(migration.results(results), preset))


def _limits(run: Run, photos: list[int] | None) -> Iterator[str]:
    yield (
        "The figures hold for photos like those that it was measured on. Another camera, place or "
        "season can lower them. `chrf eval . --data=YOURS` measures that."
    )
    yield (
        "It knows only the classes below. "
        + (
            "Its novelty flags about 5% of their photos too, and can miss a similar class."
            if run.novelty
            else "It gives one of them for any photo, and cannot flag an unknown one."
        )
    )
    if run.settings.model.use_names:
        yield "Its trunk has learnt from the web, so public photos may flatter it."
    if run.settings.images.closer_look:
        yield "`chrf predict` looks closer at a small subject. The network by itself does not."
    fitted = run.calibration.photos if run.calibration else 0
    if not fitted:
        yield "No held-out photos calibrate it, so its outputs are scores and not probabilities."
    elif fitted < calibration.ENOUGH_PHOTOS:
        yield f"Its probabilities rest on {fitted} held-out photos, too few to trust them."
    few = sum(count < FEW_PHOTOS for count in photos or ())
    if few:
        yield f"Classes with fewer than {FEW_PHOTOS} training photos: {few}."


def _terms(run: Run) -> str:
    data = run.settings.data.name
    weights = " ".join(map(_terms_of_weights, backbones.parts(run.settings.model.pretrained)))
    photos = "The terms of the training photos may apply too"
    research = (
        "" if data in ("own", "drawn") else ": the benchmarks are for non-commercial research"
    )
    return f"{weights}\n\n{photos}{research}."


def _terms_of_weights(name: str) -> str:
    known = [terms for pattern, terms in TERMS.items() if fnmatch.fnmatchcase(name, pattern)]
    if known:
        return f"It contains the weights `{name}`. {known[0]} Their own card has the last word."
    if name:
        return f"It contains the weights {_name(name)}. Their terms go with it: look them up."
    return "It contains no pretrained weights."
