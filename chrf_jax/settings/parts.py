"""The settings of the images, the model and the training.

The text under a field is its entry in docs/settings.md, which docs/make_settings.py writes.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from chrf_jax.settings.schema import Amount, Count, Fraction, Positive, Ratio, Share, Whole, derived
from chrf_jax.utils.threads import CORES


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageSettings:
    """These `data` settings turn a photo into the square that a network sees."""

    image_size: Count = 448
    """The network sees a square crop with this many pixels a side. For a transformer it is rounded
    to whole patches."""

    resize: Literal["square", "shorter_side"] = "square"
    """Before the crop, a photo is squashed to a square, or is resized by its shorter side and keeps
    its shape."""

    train_resize_ratio: Ratio = 512 / 448
    """A training photo is resized to this multiple of `data.image_size`, and cropped at random."""

    test_resize_ratio: Ratio = 1.0
    """Any other photo is resized to this multiple of `data.image_size`, and cropped centrally."""

    flip: bool = True
    """Training photos are flipped from left to right at random."""

    brightness: Fraction = 0.126
    """A training photo's brightness is multiplied by a random factor within 1 ± this."""

    saturation: Fraction = 0.5
    """A training photo's saturation is multiplied by a random factor within 1 ± this."""

    closer_look: bool = False
    """A small subject is found by the trunk's attention and looked at again from closer, and a
    photo without a subject gets no answer. This needs a backbone that is wholly frozen."""

    threads: Count | None = None
    """Each host decodes photos in this many threads. Unless it is given, there is one for each
    core, and there are at least eight."""

    shared_range: bool = True
    """Photos of more than 8 bits share one range from black to white, which the training photos
    decide and the run stores."""

    pixel_range: tuple[float, ...] = derived(())  # black and white, for more than 8 bits
    decoding: int = derived(2)  # the version of the way from a file to pixels

    @property
    def decoding_threads(self) -> int:
        """There are at least eight by default, since some wait for a disk or a bucket."""
        return self.threads or max(CORES, 8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """These `model` settings hold for every method. Each method adds its own."""

    method: str = "chrf"
    """The method is the network above the backbone, with its loss. It brings its own `model`
    settings."""

    backbone: str = "resnet50"
    """The backbone is the network that turns pixels into features. `hf:OWNER/NAME` builds one from
    its config on the Hugging Face hub. `A+B` takes the regions from A, and the names from B."""

    pretrained: str = "auto"
    """The backbone starts from these weights: a name on the Hugging Face hub, a safetensors file or
    its folder, or `auto` for its usual ones. An empty value is a random start, in which the trunk
    is never frozen."""

    use_names: bool = True
    """If the backbone knows language, a fit in closed form lets the classes' names vote too."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Convolutions and matrix products use this type. `auto` is bfloat16 on an accelerator. On
    a CPU it is float32, but for a frozen transformer if the CPU has bfloat16 instructions."""

    decode: Literal["independent", "tree"] = "independent"
    """The accuracy `top1` in results.json counts each level's own best class, or with `tree` the
    classes on the best path through the tree."""

    configs: str = derived("")  # of the backbone's `hf:` parts, as JSON
    pixel_mean: tuple[float, ...] = derived(())  # the checkpoint's; empty is the backbone's
    pixel_deviation: tuple[float, ...] = derived(())
    of_method: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its own settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """These `train` settings hold for the whole run."""

    fit: Literal["steps", "ridge"] = "steps"
    """The model learns by gradient steps, or its classifiers are solved in closed form by ridge
    regression."""

    ridge_penalty: Positive = 0.05
    """Ridge regression has this L2 penalty, on features of unit length."""

    optimizer: Literal["sgd", "adamw"] = "sgd"
    """This optimiser takes the steps. The presets' rates are meant for SGD."""

    schedule: Literal["milestones", "cosine"] = "milestones"
    """The learning rate follows `train.milestones` and `train.epoch_factor`, or falls along a
    cosine to 0 over each phase, after its warm-up."""

    momentum: Share = 0.9
    """This is SGD's momentum, or AdamW's β₁."""

    rate_in_momentum: bool = False
    """SGD applies the learning rate before the momentum, as Caffe does. With false it applies the
    rate afterwards, as PyTorch does."""

    backbone_rate_factor: Amount = 1.0
    """The trunk and the branches learn at this multiple of the learning rate."""

    trunk_rate_factor: Amount = 1.0
    """A trunk that is not frozen learns at this multiple of the branches' rate."""

    scale_rate: bool = False
    """The learning rate is multiplied by `train.batch_size` over `train.reference_batch_size`."""

    remat: bool = False
    """The backward pass recomputes the inside of each block instead of keeping it. That saves
    memory, and gives the same result."""

    deterministic: bool = False
    """A GPU gives the same bits in every run, but more slowly. Other devices are not affected."""

    eval_batch_size: Count | None = None
    """Evaluation takes this many photos at once, rounded up to divide among the devices. Unless it
    is given, it is the last phase's batch on a CPU, and four times that on accelerators."""

    report_split: Literal["test", "val"] = "test"
    """The figures in results.json are measured on this split. Choose `val` to compare settings
    without looking at the test photos."""

    validate_every_epochs: Whole | None = None
    """The validation photos are scored after every so many epochs, or with 0 never. Unless it is
    given, it is 1 if there is a `data.validation_share`, and otherwise 0."""

    log_every_steps: Count = 10
    """The loss and the speed are logged after every so many steps."""

    profile_steps: Whole = 0
    """JAX's profiler traces this many steps of each phase, into `profile/` in the run folder."""

    checkpoint_every_steps: Whole = 0
    """A checkpoint is saved after every so many steps, unless this is 0."""

    checkpoint_every_minutes: Amount = 10.0
    """A checkpoint is saved after every so many minutes, unless this is 0. The end of a phase is
    always saved."""

    caches_trunk: bool = derived(False)  # no part of the backbone ever learns
    dtype: str = derived("")  # what `model.dtype` came to when the run began


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    """These `train` settings can differ between phases. Each phase counts its steps from 0."""

    batch_size: Count = 8
    """A step learns from this many photos in all, which must divide evenly among the devices."""

    epochs: Count = 80
    """The phase passes over the training photos this many times. Its schedule stretches to fit."""

    steps: Count | None = None
    """The phase stops early after this many steps, and its schedule stays as it is."""

    min_steps: Whole = 0
    """Epochs are added until the phase has this many steps, unless you set `train.epochs`."""

    rate: Amount = 1e-3
    """This is the learning rate, after any warm-up and before any decay."""

    weight_decay: Amount = 0.0
    """This is the weight decay, which spares norms and biases."""

    milestones: tuple[Fraction, ...] = ()
    """The learning rate drops when these shares of the phase have passed."""

    milestone_factor: Amount = 0.1
    """The learning rate is multiplied by this at each milestone."""

    epoch_factor: Amount = 1.0
    """The learning rate decays smoothly, by this factor over each epoch."""

    warmup_epochs: Amount | None = None
    """The learning rate rises linearly over this many epochs. Unless it is given, only a rate that
    `train.scale_rate` has raised warms up, over five epochs or a tenth of a shorter phase."""

    reference_batch_size: Count | None = None
    """`train.rate` is meant for a batch of this size, which only `train.scale_rate` uses. Unless it
    is given, it is the recipe's default batch for the phase, or else 8."""

    freeze_trunk: bool = True
    """The trunk keeps its pretrained weights and its BatchNorm statistics."""

    with_validation: bool = False
    """The phase learns from the validation photos too, unless the results are measured on them."""

    total_steps: int = derived(1)
    schedule_steps: int = derived(1)  # as many as its epochs have, even if it stops early
    peak_rate: float = derived(1e-3)
    warmup_steps: int = derived(0)
    milestone_steps: tuple[int, ...] = derived(())
    step_factor: float = derived(1.0)
