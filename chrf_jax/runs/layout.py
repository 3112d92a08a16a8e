"""The names of the files in a run folder or an export."""

CONFIG_FILE = "config.json"
TAXONOMY_FILE = "taxonomy.csv"
METRICS_FILE = "metrics.jsonl"
LOCK_FILE = ".chrf.lock"

# By these a run knows its training photos again.
SEEN_FILE = "seen_photos.txt"
DUPLICATES_FILE = "near_duplicates.txt"
SIGNATURES_FILE = "signatures.safetensors"

# These are fitted on held-out photos.
CALIBRATION_FILE = "calibration.json"
NOVELTY_FILE = "novelty.json"

PROTOTYPES_FILE = "prototypes.npz"  # by which the closer look knows a subject

RESULTS_FILE = "results.json"
PREDICTIONS_FILE = "predictions.csv"
CLASSES_FILE = "classes.csv"

# Only an export has these.
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
ONNX_WEIGHTS_FILE = "model.onnx.data"  # only beyond 2 GB
CARD_FILE = "README.md"

WRITTEN_BY_TRAINING = (
    TAXONOMY_FILE,
    "checkpoints",
    METRICS_FILE,
    RESULTS_FILE,
    PREDICTIONS_FILE,
    CLASSES_FILE,
    CALIBRATION_FILE,
    NOVELTY_FILE,
    PROTOTYPES_FILE,
    SEEN_FILE,
    DUPLICATES_FILE,
    SIGNATURES_FILE,
)
