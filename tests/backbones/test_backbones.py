import dataclasses
import json
import os
import shutil

import jax
import numpy as np
import pytest
from groceries import REFERENCE
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from scipy.signal import correlate
from support import random_variables

from chrf_jax import UserError, nn
from chrf_jax.backbones import BACKBONES, weights
from chrf_jax.backbones.resnet import ResNet
from chrf_jax.backbones.transformer import Dinov2, Vit
from chrf_jax.backbones.trunk import Trunk
from chrf_jax.methods.chrf.method import Chrf

SHAPE = {"depth": 2, "heads": 2, "patch": 4, "trained_side": 5}
TINY = {
    "dinov2": Dinov2(width=16, **SHAPE),
    "dinov2_gated": Dinov2(width=12, gated=True, **SHAPE),
    "vit": Vit(width=8, **SHAPE),
    "resnet": ResNet(blocks=(1, 2, 1, 1), bottleneck=True, stem=4, width=2),
}


def output_for_noise(backbone, source, size):
    backbone, variables = nn.load_pretrained(backbone, str(source))
    image = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype("f")
    return np.array(jax.jit(Trunk(backbone).apply)(variables, image))


def downloaded(name):
    """Gives a published checkpoint's file. Without CHRF_TEST_DOWNLOADS it must be in the cache."""
    if not os.environ.get("CHRF_TEST_DOWNLOADS"):
        cached = try_to_load_from_cache(name, "model.safetensors")
        if not isinstance(cached, str):
            pytest.skip(f"{name} is not in the cache. Set CHRF_TEST_DOWNLOADS=1 to download it.")
        return cached
    try:
        return hf_hub_download(name, "model.safetensors")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        # The client wraps some refusals. Any other failure, such as a lost network, is an error.
        refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(refusal, HfHubHTTPError) and refusal.response.status_code in (403, 404):
            pytest.skip(f"The hub does not serve {name}.")
        raise


@pytest.mark.parametrize("size", [20, 32], ids=["as trained", "resampled"])
@pytest.mark.parametrize("name", TINY)
def test_tiny_networks_give_the_outputs_of_transformers(name, size):
    ours = output_for_noise(TINY[name], REFERENCE / f"tiny_{name}.safetensors", size)
    assert_allclose(
        ours,
        load_file(REFERENCE / "tiny_outputs.safetensors")[f"{name}/{size}"],
        atol=2e-5,
        rtol=1e-5,
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_load(dtype, tmp_path):
    exact = load_file(REFERENCE / "tiny_vit.safetensors")
    save_file({name: x.astype(dtype) for name, x in exact.items()}, tmp_path / "model.safetensors")
    found = nn.load_pretrained(TINY["vit"], str(tmp_path)).variables["params"]["layernorm"]["scale"]
    assert_array_equal(found, exact["layernorm.weight"].astype(dtype).astype("f"), strict=True)


@pytest.mark.parametrize(
    "file, stated, white",
    [
        ("config.json", {"model_type": "vit"}, 1),
        ("preprocessor_config.json", {"image_mean": [0.2] * 3, "image_std": [0.4] * 3}, 2),
        ("config.json", {"pretrained_cfg": {"mean": [0] * 3, "std": [0.25] * 3}}, 4),
    ],
)
def test_weights_bring_their_normalisation(file, stated, white, tmp_path):
    shutil.copy(REFERENCE / "tiny_vit.safetensors", tmp_path / "model.safetensors")
    (tmp_path / file).write_text(json.dumps(stated))
    backbone = nn.load_pretrained(TINY["vit"], str(tmp_path / "model.safetensors")).backbone
    assert_allclose(backbone.normalize(np.full(3, 255)), white, rtol=1e-6)


# Every 125th logit that PyTorch gives for the noise image, through timm's or transformers' model.
RESNET18 = [-8.82332, -8.56987, -9.23472, -8.70922, -9.0592, -8.17569, -8.77644, -8.66809]
RESNET50 = [-8.47546, -5.17924, -8.79795, -8.83882, -8.1574, -8.29812, -6.12051, -6.84408]
TORCHVISION18 = [1.00745, 1.53583, -0.33617, -0.55839, 0.22757, -1.287, 0.48294, -0.67389]
TORCHVISION50 = [-0.76333, -2.91093, -0.83308, -0.67979, 1.3221, -2.44475, 1.64556, 0.52869]
VIT = [-0.54519, -0.31971, -0.76853, -0.61084, -0.36843, -0.26769, 2.20789, 0.01517]
LOGITS = {
    ("resnet18", "timm/resnet18.a1_in1k", "fc"): RESNET18,
    ("resnet18", "timm/resnet18.tv_in1k", "fc"): TORCHVISION18,
    ("resnet50", "timm/resnet50.a1_in1k", "fc"): RESNET50,
    ("resnet50", "timm/resnet50.tv_in1k", "fc"): TORCHVISION50,
    ("resnet50", "microsoft/resnet-50", "classifier.1"): RESNET50,  # the same, by other names
    ("vit-base", "google/vit-base-patch16-224", "classifier"): VIT,
}


@pytest.mark.pretrained
@pytest.mark.parametrize("name, source, head", LOGITS)
def test_pretrained_logits_are_pytorchs(name, source, head):
    tensors = load_file(downloaded(source))
    grid, token = BACKBONES[name].features(output_for_noise(name, source, 224))
    pooled = grid.mean((1, 2)) if token is None else token
    logits = tensors[f"{head}.weight"] @ pooled[0] + tensors[f"{head}.bias"]
    assert_allclose(logits[::125], LOGITS[name, source, head], atol=1e-4, rtol=0)


@pytest.mark.pretrained
def test_pretrained_vgg_gives_timms_features():
    # The mean of conv5_3 over the positions, summed over each 64 channels.
    expected = [3.82624, 3.06186, 4.3018, 5.32023, 2.44644, 5.46781, 2.89729, 3.77752]
    source = downloaded("timm/vgg16.tv_in1k")
    pooled = output_for_noise("vgg16", source, 224).mean((0, 1, 2))
    assert_allclose(pooled.reshape(8, 64).sum(1), expected, atol=1e-4, rtol=0)


# From Hugging Face's transformers: every 128th channel of the class, first and last tokens.
DINOV2_TOKENS = {
    224: [[1.97125, -1.201, 3.95819], [1.53619, 0.77536, 1.46994], [1.94221, -0.12232, -0.40908]],
    336: [[1.32767, -2.18832, 4.34928], [1.66328, 1.39066, 0.71383], [1.93196, -0.71689, 0.4721]],
}


@pytest.mark.pretrained
@pytest.mark.parametrize("size", DINOV2_TOKENS)
def test_dinov2_gives_the_published_models_tokens(size):
    downloaded("facebook/dinov2-small")
    tokens = output_for_noise("dinov2-small", "auto", size)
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
    network = Trunk(dataclasses.replace(BACKBONES[name], dilate=True))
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
    variables = nn.load_pretrained("vgg16", f"{tmp_path}/vgg.safetensors").variables
    image = np.random.default_rng(1).normal(size=(1, 16, 16, 3)).astype("f")
    ours = jax.jit(lambda v: Trunk(BACKBONES["vgg16"], stop=4).apply(v, image, False))(variables)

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
    method = Chrf(BACKBONES["resnet10_narrow"], ((0, 0), (0, 1)), center_bank=False)
    start, other = random_variables(method, 0), random_variables(method, 1)
    pretrained = {kind: parts["trunk"] | parts["branch_0"] for kind, parts in other.items()}
    grafted = weights.graft(start, pretrained)
    for kind in "params", "batch_stats":
        for part, source in ("trunk", "trunk"), ("branch_0", "branch_0"), ("branch_1", "branch_0"):
            jax.tree.map(assert_array_equal, grafted[kind][part], other[kind][source])
    assert grafted["params"]["classifier_1"]["kernel"] is start["params"]["classifier_1"]["kernel"]
