import dataclasses

import jax
import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from scipy.signal import correlate
from support import random_variables

from chrf_jax import UserError
from chrf_jax.backbones import BACKBONES, Stages, weights
from chrf_jax.methods.chrf.method import Chrf

# Every 125th logit that PyTorch 2.13 gives for the noise image below.
TORCH_LOGITS = {
    "resnet18": [-8.82332, -8.56987, -9.23472, -8.70922, -9.0592, -8.17569, -8.77644, -8.66809],
    "resnet50": [-8.47546, -5.17924, -8.79795, -8.83882, -8.1574, -8.29812, -6.12051, -6.84408],
}


@pytest.mark.parametrize("name", TORCH_LOGITS)
def test_pretrained_logits_are_pytorchs(name):
    file = try_to_load_from_cache(f"timm/{name}.a1_in1k", "model.safetensors")
    if not isinstance(file, str):
        pytest.skip(f"timm/{name}.a1_in1k has not been downloaded")
    tensors = weights.read(f"timm/{name}.a1_in1k")
    image = np.random.default_rng(0).normal(size=(1, 224, 224, 3)).astype("f")
    network = jax.jit(lambda variables, x: Stages(BACKBONES[name]).apply(variables, x, False))
    features = network(weights.convert(tensors, BACKBONES[name], name), image)
    logits = tensors["fc.weight"] @ np.mean(features[0], (0, 1)) + tensors["fc.bias"]
    assert_allclose(logits[::125], TORCH_LOGITS[name], atol=1e-4, rtol=0)


# From Hugging Face's transformers: every 128th channel of the class, first and last tokens.
DINOV2_TOKENS = {
    224: [[1.97125, -1.201, 3.95819], [1.53619, 0.77536, 1.46994], [1.94221, -0.12232, -0.40908]],
    336: [[1.32767, -2.18832, 4.34928], [1.66328, 1.39066, 0.71383], [1.93196, -0.71689, 0.4721]],
}


@pytest.mark.parametrize("size", DINOV2_TOKENS)
def test_dinov2_gives_the_published_models_tokens(size):
    name, backbone = "facebook/dinov2-small", BACKBONES["dinov2-small"]
    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    image = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype("f")
    network = jax.jit(lambda variables, x: Stages(backbone).apply(variables, x, False))
    tokens = np.array(network(weights.convert(weights.read(name), backbone, name), image))
    assert_allclose(tokens[0, [0, 1, -1], ::128], DINOV2_TOKENS[size], atol=1e-3)


@pytest.mark.parametrize(
    "name, published, head",
    [
        ("resnet18", 11_689_512, 513_000),
        ("resnet34", 21_797_672, 513_000),
        ("resnet50", 25_557_032, 2_049_000),
        ("resnet101", 44_549_160, 2_049_000),
        ("vgg16", 138_357_544, 123_642_856),
    ],
)
def test_sizes_are_the_published_ones(name, published, head):
    network = Stages(dataclasses.replace(BACKBONES[name], dilate=True))
    features, variables = jax.eval_shape(
        lambda x: network.init_with_output(jax.random.key(0), x, False),
        jax.ShapeDtypeStruct((1, 448, 448, 3), "f"),
    )
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == published - head
    assert features.shape[1:3] == ((56, 56) if name == "vgg16" else (28, 28))


@pytest.fixture(scope="module")
def vgg():
    """Random tensors with the names and shapes of timm's VGG-16."""
    rng, tensors, inputs, place = np.random.default_rng(0), {}, 3, 0
    for width in 64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512:
        if width:
            kernel = rng.standard_normal((width, inputs, 3, 3), "f") / (4.5 * inputs) ** 0.5
            tensors[f"features.{place}.weight"] = kernel
            tensors[f"features.{place}.bias"] = rng.standard_normal(width, "f") / 10
        inputs, place = width or inputs, place + (2 if width else 1)
    return tensors | {name: np.zeros(4, "f") for name in ("pre_logits.fc1.bias", "head.fc.bias")}


def test_vgg_loads_and_computes_up_to_conv4_3(vgg, tmp_path):
    save_file(vgg, tmp_path / "vgg.safetensors")
    variables = weights.convert(weights.read(f"{tmp_path}/vgg.safetensors"), BACKBONES["vgg16"], "")
    image = np.random.default_rng(1).normal(size=(1, 16, 16, 3)).astype("f")
    ours = jax.jit(lambda v: Stages(BACKBONES["vgg16"], stop=4).apply(v, image, False))(variables)

    x = image[0].transpose(2, 0, 1)
    for place in 0, 2, 5, 7, 10, 12, 14, 17, 19, 21:
        if place in (5, 10, 17):
            x = x.reshape(len(x), -1, 2, x.shape[2] // 2, 2).max((2, 4))
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
        maps = [correlate(padded, k, "valid", "direct")[0] for k in vgg[f"features.{place}.weight"]]
        x = np.maximum(np.stack(maps) + vgg[f"features.{place}.bias"][:, None, None], 0)
    assert_allclose(ours[0], x.transpose(1, 2, 0), atol=2e-4)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"features.28.bias": None}, "missing: features.28.bias"),
        ({"features.30.bias": np.zeros(3)}, "left over: features.30.bias"),
        ({"features.0.bias": np.zeros(3)}, "another shape: features.0.bias"),
    ],
)
def test_an_unmatched_weight_is_an_error(vgg, change, message):
    tensors = {name: value for name, value in (vgg | change).items() if value is not None}
    with pytest.raises(UserError, match=message):
        weights.convert(tensors, BACKBONES["vgg16"], "file")


def test_the_trunk_and_every_branch_get_the_pretrained_layers():
    method = Chrf(BACKBONES["resnet10_narrow"], ((0, 0), (0, 1)))
    start, other = random_variables(method, 0), random_variables(method, 1)
    pretrained = {kind: parts["trunk"] | parts["branch_0"] for kind, parts in other.items()}
    grafted = weights.graft(start, pretrained)
    for kind in "params", "batch_stats":
        for part, source in ("trunk", "trunk"), ("branch_0", "branch_0"), ("branch_1", "branch_0"):
            jax.tree.map(assert_array_equal, grafted[kind][part], other[kind][source])
    assert grafted["params"]["classifier_1"]["kernel"] is start["params"]["classifier_1"]["kernel"]
