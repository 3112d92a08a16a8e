"""Writes tiny random networks, and their outputs, as Hugging Face's transformers has them."""

import pathlib
import tempfile

import numpy as np
import torch
import transformers as hf
from safetensors.numpy import load_file, save_file

HERE = pathlib.Path(__file__).parent
SHAPE = {"num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4, "image_size": 20}
RESNET = {"embedding_size": 4, "hidden_sizes": [8, 16, 32, 64], "depths": [1, 2, 1, 1]}
MODELS = {
    "dinov2": hf.Dinov2Model(hf.Dinov2Config(hidden_size=16, **SHAPE)),
    "dinov2_gated": hf.Dinov2Model(hf.Dinov2Config(hidden_size=12, use_swiglu_ffn=True, **SHAPE)),
    "vit": hf.ViTModel(hf.ViTConfig(hidden_size=8, intermediate_size=32, **SHAPE)),
    "resnet": hf.ResNetModel(hf.ResNetConfig(**RESNET)),
}

torch.manual_seed(0)
outputs = {}
for name, model in MODELS.items():
    for key, tensor in model.eval().state_dict().items():
        if key.endswith("running_var") or (key.endswith("weight") and tensor.ndim == 1):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim in (2, 4) else 0.3)
    with tempfile.TemporaryDirectory() as folder:  # which gives the published names
        model.save_pretrained(folder)
        save_file(load_file(f"{folder}/model.safetensors"), HERE / f"tiny_{name}.safetensors")
    for size in 20, 32:
        image = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype("f")
        options = {"interpolate_pos_encoding": True} if name == "vit" else {}
        with torch.no_grad():
            output = model(torch.tensor(image).permute(0, 3, 1, 2), **options).last_hidden_state
        output = output.permute(0, 2, 3, 1) if name == "resnet" else output
        outputs[f"{name}/{size}"] = output.contiguous().numpy()
save_file(outputs, HERE / "tiny_outputs.safetensors")
