import shutil

import jax
import numpy as np
import pytest
from groceries import REFERENCE
from numpy.testing import assert_allclose
from PIL import Image
from scipy.special import softmax
from support import read_results

import chrf_jax
from chrf_jax import UserError, backbones, nn
from chrf_jax.backbones import texts
from chrf_jax.data.dataset import Record
from chrf_jax.methods.method import initial
from chrf_jax.training import closed_form

HUB = REFERENCE / "tiny_hub"
PAIR = f"hf:{HUB / 'registers'}+hf:{HUB / 'siglip'}"
CHECKLIST = "kind;name\nfruit;apple\nfruit;plum\nroot;beet\nroot;carrot\n"
COLOURS = {"apple": (220, 40, 40), "beet": (40, 40, 220), "carrot": (240, 140, 20)}


def flags(checklist):
    model = f"--config.model.backbone={PAIR}", "--config.model.finest_regions=2"
    return "--config=fast:best", f"--config.data.taxonomy={checklist}", *model


def best_guess(entry):
    guess = list(entry["levels"].values())[-1][0]
    return {guess["name"]: guess.get("score", guess["probability"])}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A checklist, photos of three of its four classes, and a run from the names alone."""
    root, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    (root / "checklist.csv").write_text(CHECKLIST)
    for name, colour in COLOURS.items():
        (root / "photos" / name).mkdir(parents=True)
        for index in range(15):
            pixels = np.clip(rng.normal(colour, 40, (16, 16, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / "photos" / name / f"{index}.png")
    settings = dict(
        flag.removeprefix("--config.").split("=", 1) for flag in flags(root / "checklist.csv")[1:]
    )
    chrf_jax.train("fast:best", settings | {"data.prompt": "a photo of a {name}."}, root / "names")
    return root


@pytest.mark.slow
def test_a_checklist_alone_gives_zero_shot_scores(shop):
    model = chrf_jax.load(shop / "names")
    photo = np.asarray(Image.open(shop / "photos/beet/0.png"))
    (entry,) = model.predict(photo, top_k=4, boxes=[(0, 0, 1, 1)])

    names = ["apple", "plum", "beet", "carrot"]
    siglip, variables = nn.load_pretrained(f"hf:{HUB / 'siglip'}")
    joint = np.array(jax.jit(nn.Trunk(siglip).apply)(variables, siglip.normalize(photo[None])))[
        0, 0
    ]
    prompts = [f"a photo of a {name}." for name in names]
    vectors = texts.embedded(prompts, siglip.text, str(HUB / "siglip"), "float32")
    expected = softmax(100 * vectors @ joint / np.linalg.norm(joint))
    scores = {guess["name"]: guess["score"] for guess in entry["levels"]["name"]}
    assert_allclose([scores[name] for name in names], expected, atol=1e-4)
    assert entry["levels"]["name"][0]["probability"] is None


@pytest.mark.slow
def test_it_says_that_it_is_untested_and_asks_for_photos_to_measure(shop, command):
    prompt = "--config.data.prompt=a photo of a {name}."
    shown = command("train", *flags(shop / "checklist.csv"), prompt, f"--workdir={shop / 'names'}")
    assert "is finished" in shown.err and "not been tested or calibrated" in shown.out
    with pytest.raises(UserError, match="names alone"):
        chrf_jax.load(shop / "names").evaluate()


@pytest.mark.slow
def test_a_prompt_must_name_the_class(shop, command, tmp_path):
    prompt, workdir = "--config.data.prompt=a {colour} thing", f"--workdir={tmp_path}"
    assert (
        "{kind}" in command("train", *flags(shop / "checklist.csv"), prompt, workdir, status=1).err
    )


@pytest.mark.slow
def test_photos_are_added_to_it_and_it_is_compared_with_before(shop, command, tmp_path):
    root = f"--config.data.root={shop / 'photos'}"
    shown = command("train", f"--config={shop / 'names'}", root, f"--workdir={tmp_path / 'run'}")
    results = read_results(tmp_path / "run")
    assert results["classes"] == {"kind": 2, "name": 4}
    assert results["names"]["classes_without_photos"] == 1
    before = results["before"]
    assert before["right_before"] < before["right_after"] == before["examples"] > 0
    assert "the earlier model was right for" in shown.out
    assert chrf_jax.load(shop / "names").evaluate(shop / "photos")["examples"] == 45


@pytest.mark.slow
@pytest.mark.parametrize("form", ["safetensors", "onnx"])
@pytest.mark.parametrize("with_photos", [False, True])
def test_an_export_answers_alike_without_the_checkpoints_folders(shop, form, with_photos, tmp_path):
    hub = shutil.copytree(HUB, tmp_path / "hub")
    settings = {"model.backbone": f"hf:{hub}/registers+hf:{hub}/clip", "model.finest_regions": 2}
    settings["data.taxonomy"] = str(shop / "checklist.csv")
    settings["data.root"] = str(shop / "photos") if with_photos else ""
    model = chrf_jax.train("fast:best", settings, tmp_path / "run")
    model.export(tmp_path / "export", form)
    shutil.rmtree(hub)
    assert str(hub) not in (tmp_path / "export/config.json").read_text()

    photos = sorted(shop.glob("photos/*/[01].png"))
    for ours, theirs in zip(
        chrf_jax.load(tmp_path / "export").predict(photos), model.predict(photos), strict=True
    ):
        assert (ours["box"], ours["unknown"]) == (theirs["box"], theirs["unknown"])
        assert best_guess(ours) == pytest.approx(best_guess(theirs), abs=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")  # as from drawing a map that is NaN
@pytest.mark.parametrize(
    "config, name",
    [
        ("fast", "convnext"),
        ("cub:small", "siglip"),
        ("acnet_cub:small", "open_clip"),
        ("cub:small,fgn", "convnext"),
    ],
)
def test_each_family_trains_explains_and_exports(shop, command, config, name, tmp_path):
    settings = {"data.root": str(shop / "photos"), "data.image_size": 64, "data.taxonomy": ""}
    settings |= {"model.backbone": f"hf:{HUB / name}", "model.pretrained": "auto"}
    settings |= {} if config == "fast" else {"train.steps": 1, "train.batch_size": 4}
    model = chrf_jax.train(config, settings, tmp_path / "run")
    photo = shop / "photos/beet/0.png"
    command("explain", tmp_path / "run", photo, f"--output={tmp_path / 'explained'}")
    assert any((tmp_path / "explained").glob("*.html"))
    model.export(tmp_path / "export", "onnx")
    (ours,), (theirs,) = chrf_jax.load(tmp_path / "export").predict(photo), model.predict(photo)
    assert best_guess(ours) == pytest.approx(best_guess(theirs), abs=1e-3)


class Outputs:
    """Stands for the cache of a trunk whose joint embedding shows the class, through noise."""

    def __init__(self, classes, photos, noise):
        rng = np.random.default_rng(0)
        self.centres = rng.normal(size=(classes, 16))
        self.labels = np.arange(photos) % classes
        self.outputs = rng.normal(size=(photos, 17, 16)).astype("f")
        self.outputs[:, 0] = 1 + 0.25 * (self.centres[self.labels] + noise * self.outputs[:, 0])
        self.records = [
            Record(str(n), None, (int(y),), digest=str(n)) for n, y in enumerate(self.labels)
        ]

    def load(self, record):
        return self.outputs[int(record.id)]

    def fit(self, records, vectors):
        """Gives the weights, and whether each photo is then named rightly."""
        method = nn.Chrf(
            backbones.find(f"hf:{HUB / 'siglip'}"),
            (tuple(range(len(self.centres))),),
            use_names=True,
            regions=(2,),
            pooling=nn.ClusteredRegions,
            branch_stages=0,
            center_bank=False,
            classifier_bias=True,
            train_views=False,
            test_views=False,
        )
        variables = jax.device_get(initial(method, jax.random.key(0)))
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        solved = closed_form.solve(method, variables, records, self, 0.05, 0, lambda: None, vectors)
        cached = method.clone(after_trunk=True)
        paths = jax.jit(lambda x: cached.apply(solved.variables, x, method="predict").paths)
        return solved.weights, np.array(paths(self.outputs)).argmax(1) == self.labels


@pytest.fixture(scope="module")
def outputs():
    return Outputs(classes=12, photos=600, noise=1.0)


def test_good_names_help_few_photos_and_meaningless_ones_get_no_weight(outputs):
    few = outputs.records[:36]
    weights, with_names = outputs.fit(few, 1 + 0.25 * outputs.centres)
    assert weights["names_prior"] + weights["names_vote"] > 0.3
    meaningless = 1 + 0.25 * np.random.default_rng(1).normal(size=(12, 16))
    _, without = outputs.fit(few, meaningless)
    assert with_names[36:].mean() > without[36:].mean() + 0.08
    weights, _ = outputs.fit(outputs.records[:300], meaningless)
    assert weights["names_prior"] == 0 and weights["names_vote"] < 0.1


def test_classes_without_photos_are_not_drowned(outputs):
    vectors = 1 + 0.25 * outputs.centres
    is_withheld = outputs.labels % 4 == 3
    taught = [outputs.records[n] for n in np.flatnonzero(~is_withheld[:300])]
    _, is_right = outputs.fit(taught, vectors)
    cosines = outputs.outputs[:, 0] @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
    by_names_alone = cosines.argmax(1) == outputs.labels
    assert is_right[is_withheld].mean() > by_names_alone[is_withheld].mean() - 0.05 > 0.6
