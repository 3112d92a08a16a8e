"""Trains on a folder or table of photos, names some, and exports the model.

python examples/train_and_predict.py PHOTOS NEW_PHOTOS [KEY=VALUE ...]
"""

import sys

import chrf_jax

photos, new_photos, *settings = sys.argv[1:]
overrides = {"data.root": photos, **dict(setting.split("=", 1) for setting in settings)}

model = chrf_jax.train("fast", overrides, workdir="runs/example")
print("Right on the test photos, in percent:", model.results["top1"])

for result in model.predict(new_photos):
    print(result["path"], " > ".join(names[0]["name"] for names in result["levels"].values()))

model.export("example_model")
print("The export has the levels", chrf_jax.load("example_model").levels)
