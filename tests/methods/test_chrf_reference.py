"""CHRF against values that its authors' code computed (see reference/README.md)."""

import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from support import on_four_devices

from chrf_jax.backbones.resnet import ResNet
from chrf_jax.inference.devices import make_mesh
from chrf_jax.methods.chrf import views
from chrf_jax.methods.chrf.method import Chrf
from chrf_jax.settings.parts import Phase, TrainSettings
from chrf_jax.training.optimizer import make_optimizer
from chrf_jax.training.step import State, make_train_step, trainable

REFERENCE = pathlib.Path(__file__).parents[1] / "reference"
EXPECTED = load_file(REFERENCE / "expected.safetensors")
LEVELS = "order", "family", "species"
IMAGES = EXPECTED["images"]
LABELS = np.stack([EXPECTED[f"labels/{level}"] for level in LEVELS], 1).astype(np.int32)

METHOD = Chrf(
    backbone=ResNet(blocks=(3, 4, 6, 3), bottleneck=True, stem=8, width=4, dilate=True),
    ancestors=((0, 0, 0, 1, 1, 2, 2, 3, 3), (0, 0, 1, 2, 2, 3, 4, 5, 5), tuple(range(9))),
    regions=(2, 4, 6),
    orthogonal_weights=(1e-7, 0.01, 0.8),
)
OPTIMIZER = make_optimizer(Phase(peak_rate=1e-3, weight_decay=0.5), TrainSettings())


def our_path(name):
    """Where one of the authors' tensors lives in our variables."""
    *_, last = name.split(".")
    collection = "batch_stats" if last.startswith("running") else "params"
    is_norm = ".norm." in name or ".bn." in name
    leaf = {"weight": "scale" if is_norm else "kernel"}.get(last, last.removeprefix("running_"))
    if name.startswith("backbone.stem"):
        return collection, "trunk", "bn1" if is_norm else "conv1", leaf
    if block := re.match(r"backbone\.(?:(\w+)_)?res(\d)\.(\d)\.(\w+)", name):
        level, stage, number, layer = block.groups()
        part = "trunk" if stage in "23" else f"branch_{LEVELS.index(level or 'species')}"
        layer = layer.replace("conv", "bn") if is_norm else layer
        layer = layer.replace("shortcut", f"downsample_{int(is_norm)}")
        return collection, part, f"layer{int(stage) - 1}_{number}", layer, leaf
    index = LEVELS.index(name.split("_")[0])
    if "neck" in name:
        return collection, f"rfm_{index}", "norm" if is_norm else "prototypes", leaf
    if "classifyHead" in name:
        return collection, f"classifier_{index}", leaf
    return "center_bank", f"bank_{index}", "centers"


def load(file):
    flat = {}
    for name, value in load_file(REFERENCE / f"{file}.safetensors").items():
        if name.endswith("feature_center"):
            flat[our_path(name)] = value.reshape(len(value), -1, 128)
        elif not name.startswith("pixel_") and not name.endswith("tracked"):
            flat[our_path(name)] = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
    return flat


@pytest.fixture(scope="module")
def evaluated():
    def evaluate(method, images):
        normalized = method.backbone.normalize(images)
        return method.run_trunk(normalized), method(normalized), method.predict(normalized)

    variables = unflatten_dict(load("weights"))
    return jax.jit(lambda v, x: METHOD.apply(v, x, method=evaluate))(variables, IMAGES)


@pytest.fixture(scope="module")
def trained():
    """In float64, and on four devices with an image each."""
    return on_four_devices(three_steps, "float64", 4)


def three_steps(dtype, devices):
    """The metrics and the state after each of three real steps, with the authors' draws."""
    assert make_mesh().size == devices
    key = jax.random.key(0)
    step_keys = jnp.stack([jax.random.split(jax.random.fold_in(key, n))[1] for n in range(3)])

    def recorded_draw(key, masks):
        step = jnp.argmax(step_keys == key)
        recorded = (
            jnp.stack([EXPECTED[f"train/{n}/{name}"] for n in range(3)])
            for name in ("picks", "crop_theta", "drop_theta")
        )
        return views.Draws(*(values[step] for values in recorded))

    variables = unflatten_dict({path: x.astype(dtype) for path, x in load("weights").items()})
    images, history = IMAGES.astype(dtype), []
    with pytest.MonkeyPatch.context() as patch, jax.enable_x64(dtype == "float64"):
        patch.setattr(views, "draw", recorded_draw)
        optimizer = jax.jit(OPTIMIZER.init)(trainable(variables, METHOD))
        state = jax.device_get(State(np.int32(0), variables, optimizer))
        step = make_train_step(METHOD.clone(dtype=dtype), OPTIMIZER, make_mesh())
        for _ in range(3):
            state, metrics = jax.tree.map(np.array, step(state, images, LABELS, key))
            history.append((state, metrics))
    return history


def test_our_variables_are_the_authors():
    shapes = jax.eval_shape(METHOD.initial_variables, jax.random.key(0))
    ours = {path: value.shape for path, value in flatten_dict(shapes).items()}
    assert ours == {path: value.shape for path, value in load("weights").items()}


def test_trunk(evaluated):
    assert_allclose(evaluated[0], EXPECTED["eval/trunk"], atol=2e-5)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("tap", ["features", "masks", "regions", "fused", "logits"])
def test_stages(evaluated, level, tap):
    expected = EXPECTED[f"eval/{level}/{tap.replace('features', 'branch')}"]
    assert_allclose(getattr(evaluated[1][LEVELS.index(level)], tap), expected, atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("output, name", [("one_view", "logits"), ("two_views", "two_view_logits")])
def test_predictions(evaluated, level, output, name):
    expected = jax.nn.log_softmax(EXPECTED[f"eval/{level}/{name}"])
    assert_allclose(evaluated[2].log_probs[output][LEVELS.index(level)], expected, atol=2e-4)


@pytest.mark.parametrize(
    "name, view",
    [
        ("crop_theta0.5_margin0.1", lambda x, mask: views.crop(x, mask, 0.5, 0.1)),
        ("crop_theta0.1_margin0.05", lambda x, mask: views.second_view(x, mask[..., None])),
        ("drop_theta0.3", lambda x, mask: views.drop(x, mask, 0.3)),
    ],
)
def test_views(name, view):
    ours = jax.jit(view)(METHOD.backbone.normalize(IMAGES), EXPECTED["views/masks"])
    assert_allclose(ours, EXPECTED[f"views/{name}"], atol=5e-5)


def assert_loss_terms(metrics, step, tolerance):
    assert_allclose(metrics["loss"], EXPECTED[f"train/{step}/loss"], atol=tolerance)
    for index, level in enumerate(LEVELS):
        for term in "cross_entropy", "center", "orthogonal":
            expected = EXPECTED[f"train/{step}/{level}/{term}"]
            assert_allclose(metrics[f"{term}/{index}"], expected, rtol=1e-4, err_msg=term)


def gradient_errors(state):
    """Each tensor's error and size. After one step the momentum is the gradient plus the decay."""
    momentum = flatten_dict({"params": state.optimizer[1].trace})
    weights, expected = load("weights"), load("gradients_step0")
    assert momentum.keys() == expected.keys()
    for path, gradient in expected.items():
        ours = momentum[path] - (0.5 * weights[path] if gradient.ndim > 1 else 0)
        yield np.linalg.norm(ours - gradient), np.linalg.norm(gradient)


@pytest.mark.parametrize("step", range(3))
def test_loss_terms(trained, step):
    assert_loss_terms(trained[step][1], step, 1e-6)


def test_gradients(trained):
    assert max(error / size for error, size in gradient_errors(trained[0][0])) < 1e-7


def test_state_after_three_steps(trained):
    state, _ = trained[2]
    ours, expected = flatten_dict(state.variables), load("weights_after_3_steps")
    assert ours.keys() == expected.keys()
    for path, value in expected.items():
        assert_allclose(ours[path], value, atol=1e-6, err_msg=str(path))


def test_the_first_step_in_float32():
    """Rounding can put a ReLU's input on the other side of 0, which moves all gradients before it.

    Which ReLU depends on the processor, so single tensors are held to account in float64.
    """
    (state, metrics), *_ = three_steps("float32", 1)
    assert_loss_terms(metrics, 0, 1e-4)
    error, size = np.linalg.norm(list(gradient_errors(state)), axis=0)
    assert error < 1e-2 * size
