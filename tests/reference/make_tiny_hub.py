"""Saves tiny checkpoints with random weights as their libraries publish them, and their outputs.

Needs torch, transformers, timm and open_clip_torch.
"""

import json
import pathlib

import numpy as np
import open_clip
import timm
import tokenizers
import torch
import transformers as hf
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_state

HERE = pathlib.Path(__file__).parent / "tiny_hub"
WORDS = ["<pad>", "<unk>", "a", "photo", "of", ".", "apple", "beet", "carrot", "plum", "<eos>"]
TEXTS = ["A photo of a plum.", "beet"]
LENGTH = 12
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
PHOTO = TOWER | {"patch_size": 4, "image_size": 16}
TEXT = TOWER | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH, "eos_token_id": 10}
TEXT |= {"bos_token_id": 1, "pad_token_id": 0}
outputs = {}


def randomized(model):
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith(("weight", "gamma", "lambda1", "parameter"))
        parameter.data = torch.randn_like(parameter) * 0.2 + is_gain
    return model.eval()


def noise(size):
    image = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype("f")
    return torch.tensor(image).permute(0, 3, 1, 2)


def token_ids(folder):
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <eos>", special_tokens=[("<eos>", vocabulary["<eos>"])]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = [tokenizer.encode(text.lower()).ids for text in TEXTS]
    return torch.tensor([each + [0] * (LENGTH - len(each)) for each in ids])


def keep(name, **tensors):
    outputs.update({f"{name}/{key}": x.contiguous().numpy() for key, x in tensors.items()})


def published(name, model):
    randomized(model).save_pretrained(HERE / name)
    return model


def siglip():
    model = published(
        "siglip", hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=PHOTO))
    )
    for size in 16, 24:
        photo = model.vision_model(noise(size), interpolate_pos_encoding=size != 16)
        keep(f"siglip/{size}", patches=photo.last_hidden_state, joint=photo.pooler_output)
    keep("siglip", texts=model.text_model(token_ids(HERE / "siglip")).pooler_output)


def siglip2_naflex():
    config = hf.Siglip2Config(
        text_config=TEXT, vision_config=TOWER | {"patch_size": 4, "num_patches": 16}
    )
    model = published("siglip2", hf.Siglip2Model(config))
    for size in 16, 24:
        side = size // 4
        patches = noise(size).reshape(3, side, 4, side, 4).permute(1, 3, 2, 4, 0)
        mask = torch.ones(1, side**2, dtype=torch.int32)
        photo = model.vision_model(
            patches.reshape(1, side**2, -1), mask, torch.tensor([[side, side]])
        )
        keep(f"siglip2/{size}", patches=photo.last_hidden_state, joint=photo.pooler_output)
    keep("siglip2", texts=model.text_model(token_ids(HERE / "siglip2")).pooler_output)


def clip():
    config = hf.CLIPConfig(text_config=TEXT, vision_config=PHOTO, projection_dim=20)
    model = published("clip", hf.CLIPModel(config))
    for size in 16, 24:
        photo = model.vision_model(noise(size), interpolate_pos_encoding=size != 16)
        patches = model.vision_model.post_layernorm(photo.last_hidden_state[:, 1:])
        keep(f"clip/{size}", patches=patches, joint=model.visual_projection(photo.pooler_output))
    pooled = model.text_model(token_ids(HERE / "clip")).pooler_output
    keep("clip", texts=model.text_projection(pooled))


def clip_of_open_clip():
    folder = HERE / "open_clip"
    folder.mkdir(exist_ok=True)
    config = {
        "embed_dim": 12,
        "vision_cfg": {
            "image_size": 16,
            "layers": 2,
            "width": 16,
            "patch_size": 4,
            "head_width": 8,
        },
        "text_cfg": {
            "context_length": LENGTH,
            "vocab_size": len(WORDS),
            "width": 8,
            "heads": 2,
            "layers": 2,
        },
    }
    model = randomized(open_clip.CLIP(**config))
    save_state(model.state_dict(), folder / "open_clip_model.safetensors")
    stated = {"model_cfg": config, "preprocess_cfg": {"mean": [0.2, 0.3, 0.4], "std": [0.5] * 3}}
    (folder / "open_clip_config.json").write_text(json.dumps(stated) + "\n")
    keep("open_clip", texts=model.encode_text(token_ids(folder)))
    model.visual.output_tokens = True
    joint, patches = model.visual(noise(16))
    keep("open_clip/16", patches=patches, joint=joint)


def registers():
    config = hf.Dinov2WithRegistersConfig(**PHOTO, num_register_tokens=3, mlp_ratio=2)
    model = published("registers", hf.Dinov2WithRegistersModel(config))
    for size in 12, 16, 24:
        tokens = model(noise(size)).last_hidden_state
        keep(f"registers/{size}", patches=tokens[:, 4:], token=tokens[:, 0])


def convnexts():
    def rows(grid, norm):
        rows = grid.flatten(2).transpose(1, 2)
        return torch.nn.functional.layer_norm(rows, [16], norm.weight, norm.bias, 1e-6)

    depths, widths = [1, 1, 2, 1], [4, 8, 8, 16]
    model = published(
        "convnext", hf.ConvNextModel(hf.ConvNextConfig(depths=depths, hidden_sizes=widths))
    )
    keep("convnext/64", patches=rows(model(noise(64)).last_hidden_state, model.layernorm))
    model = randomized(timm.models.ConvNeXt(depths=depths, dims=widths, num_classes=3))
    save_state(model.state_dict(), HERE / "timm_convnext.safetensors")
    keep("timm_convnext/64", patches=rows(model.forward_features(noise(64)), model.head.norm))


with torch.no_grad():
    for make in siglip, siglip2_naflex, clip, clip_of_open_clip, registers, convnexts:
        make()
save_file(outputs, HERE / "outputs.safetensors")
