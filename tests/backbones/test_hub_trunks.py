import json
import shutil

import jax
import numpy as np
import pytest
from groceries import REFERENCE
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file
from test_backbones import downloaded, output_for_noise

from chrf_jax import UserError, backbones, nn
from chrf_jax.backbones import texts
from chrf_jax.backbones.convnext import ConvNext
from chrf_jax.backbones.transformer_layers import packed

HUB = REFERENCE / "tiny_hub"
EXPECTED = load_file(HUB / "outputs.safetensors")
CASES = sorted({tuple(key.split("/")[:2]) for key in EXPECTED if key.count("/") == 2})
TEXTS = ["A photo of a plum.", "beet"]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("name, size", CASES)
def test_a_checkpoint_built_from_its_config_gives_its_librarys_outputs(name, size):
    if name == "timm_convnext":
        backbone, source = (
            ConvNext(blocks=(1, 1, 2, 1), widths=(4, 8, 8, 16)),
            f"{HUB / name}.safetensors",
        )
    else:
        backbone, source = backbones.find(f"hf:{HUB / name}"), HUB / name
    output = output_for_noise(backbone, source, int(size))
    grid, token = backbone.features(output)
    ours = {"patches": grid.reshape(1, -1, grid.shape[-1]), "token": token}
    if backbone.text:
        ours["joint"] = backbone.joint_embedding(output)
    for key in filter(lambda key: key.startswith(f"{name}/{size}/"), EXPECTED):
        assert_allclose(ours[key.split("/")[2]], EXPECTED[key], atol=1e-4, rtol=0, err_msg=key)


@pytest.mark.parametrize("name", ["siglip", "siglip2", "clip", "open_clip"])
def test_text_towers_give_their_librarys_outputs(name):
    tower = backbones.find(f"hf:{HUB / name}").text
    ours = texts.embedded(TEXTS, tower, str(HUB / name), "float32")
    assert_allclose(ours, unit(EXPECTED[f"{name}/texts"]), atol=1e-5)


def test_the_text_tower_is_needed_only_for_new_texts(tmp_path):
    folder = shutil.copytree(HUB / "siglip", tmp_path / "siglip")
    tower = backbones.find(f"hf:{folder}").text
    first = texts.embedded(TEXTS, tower, str(folder), "float32")
    (folder / "tokenizer.json").unlink()
    assert_allclose(texts.embedded(TEXTS[::-1], tower, str(folder), "float32"), first[::-1])
    with pytest.raises(UserError, match="no tokenizer.json"):
        texts.embedded(["carrot"], tower, str(folder), "float32")


def test_a_checkpoint_brings_its_size_and_normalisation():
    backbone = nn.load_pretrained(f"hf:{HUB / 'open_clip'}").backbone
    assert (backbone.own_size, backbone.mean) == (16, (0.2, 0.3, 0.4))


def test_a_pair_gives_what_its_parts_give_by_themselves():
    names = f"hf:{HUB / 'registers'}", f"hf:{HUB / 'clip'}"
    pixels = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)

    def run(name):
        backbone, variables = nn.load_pretrained(name)
        return backbone, jax.jit(nn.Trunk(backbone).apply)(variables, backbone.normalize(pixels))

    (pair, both), (first, tokens), (second, output) = map(run, ["+".join(names), *names])
    assert_allclose(pair.features(both).grid, first.features(tokens).grid, atol=1e-5)
    assert_allclose(pair.joint_embedding(both), second.joint_embedding(output), atol=1e-5)


def test_packed_weights_and_heads_in_turn_give_the_same_up_to_rounding():
    backbone, variables = nn.load_pretrained(f"hf:{HUB / 'siglip'}")
    image = np.random.default_rng(0).normal(size=(1, 16, 16, 3)).astype("bfloat16")
    output = jax.jit(nn.Trunk(backbone).apply)(packed(variables), image)
    assert_allclose(np.float32(output[:, 0]), EXPECTED["siglip/16/joint"], atol=0.06)


def test_weights_in_shards_load(tmp_path):
    folder = shutil.copytree(HUB / "registers", tmp_path / "sharded")
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: x for name, x in tensors.items() if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    output = output_for_noise(f"hf:{folder}", "auto", 16)
    assert_allclose(output[:, 0], EXPECTED["registers/16/token"], atol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "swin"},
        {"architecture": "convnext_zepto_rms"},
        {"model_cfg": {"embed_dim": 8, "vision_cfg": {"timm_model_name": "x"}, "text_cfg": {}}},
    ],
)
def test_another_family_is_refused(config, tmp_path):
    shutil.copy(HUB / "clip/model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="a kind that this package lacks"):
        backbones.find(f"hf:{tmp_path}")


@pytest.mark.parametrize("name", ["resnet18+siglip2-base", "siglip2-base+dinov2-small"])
def test_a_pair_needs_a_transformer_and_then_language(name):
    with pytest.raises(UserError, match="knows language"):
        backbones.find(name)


# Every 128th number that transformers or timm gives for the noise image, at the first position.
PUBLISHED = {
    "siglip2-base": [0.08543, -0.44083, -0.1668, -0.64244, 0.09484, 0.0519],
    "hf:facebook/dinov2-with-registers-small": [-2.65886, 0.91773, 1.29036],
    "hf:timm/convnext_tiny.fb_in22k": [0.15089, 0.04532, -0.08478, 0.07248, 0.32321, 0.03628],
}
SIGLIP2 = "google/siglip2-base-patch16-224"


@pytest.mark.pretrained
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights_give_pytorchs_first_token(name):
    downloaded(name.removeprefix("hf:") if "/" in name else SIGLIP2)
    first = output_for_noise(name, "auto", 224)
    first = first.reshape(-1, first.shape[-1])[0]
    assert_allclose(first[::128], PUBLISHED[name], atol=1e-4)


@pytest.mark.pretrained
def test_siglip2s_text_tower_gives_pytorchs_output():
    downloaded(SIGLIP2)
    prompts = ["A photo of a Herring Gull.", "ein foto von Möwe 01"]
    ours = texts.embedded(prompts, nn.BACKBONES["siglip2-base"].text, SIGLIP2, "float32")
    expected = [[0.013709, -0.012502, 0.002089], [0.018361, -0.011309, 0.010533]]
    assert_allclose(ours[:, ::256], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["siglip", "clip", "registers"])
def test_every_stage_gives_the_whole_grid(name):
    backbone, image = backbones.find(f"hf:{HUB / name}"), np.zeros((1, 16, 16, 3), "f")
    for stop in 1, 2, 3:
        output, _ = jax.eval_shape(
            nn.Trunk(backbone, stop=stop).init_with_output, jax.random.key(0), image
        )
        assert backbone.features(np.zeros(output.shape)).grid.shape == (1, 4, 4, 16)
