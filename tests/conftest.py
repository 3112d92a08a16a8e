import logging
import os
import pathlib

import pytest
from filelock import FileLock
from groceries import TINY_FAST, write_groceries, write_resnet, write_trunk
from support import TINY, chrf, write_cub

# Nothing may reach for a network or an accelerator.
if not os.environ.get("CHRF_TEST_DOWNLOADS"):  # which CI sets for the tests marked `pretrained`
    os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
# The networks are tiny, so compiling is most of the time. This spares LLVM's part of it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def pytest_collection_modifyitems(items):
    """Whole runs are slow, so they go first, and quick tests even out the workers at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("training", "runs", "library"))


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Gives a path that all workers share, after the first to ask has made it."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def made(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                make(shared / name)
        return shared / name

    return made


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory, once):
    """One cache for a worker's tests. All share what is compiled, so each step compiles once."""
    own = tmp_path_factory.mktemp("cache")
    for name in "compiled", "trusted", "data_places":  # as the workers share their runs
        (own / name).symlink_to(once(name, pathlib.Path.mkdir))
    os.environ["CHRF_CACHE"] = str(own)


@pytest.fixture
def command(capsys):
    """Runs `chrf` in this process, and gives what it printed."""
    from chrf_jax.main import main

    def call(*arguments, status=0):
        returned = main([str(argument) for argument in arguments])
        shown = capsys.readouterr()
        assert returned == status, shown.err
        return shown

    yield call
    logging.getLogger("chrf_jax").handlers.clear()  # their stream closes with the test


@pytest.fixture
def browser(tmp_path):
    pytest.importorskip("selenium")
    import review_page

    with review_page.chromium(tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def each_browser(request, tmp_path_factory):
    """Gives a browser, which a file's tests share, and the home folder that it downloads into."""
    pytest.importorskip("selenium")
    import review_page

    home = tmp_path_factory.mktemp("home")
    with review_page.BROWSERS[request.param](home / "Downloads") as driver:
        yield driver, home


@pytest.fixture
def page(each_browser):
    from review_page import ReviewPage

    return ReviewPage(*each_browser)


@pytest.fixture(scope="session")
def cub(once):
    return once("birds", write_cub) / "CUB_200_2011"


@pytest.fixture(scope="session")
def groceries(once):
    return once("groceries", write_groceries)


@pytest.fixture(scope="session")
def tiny(cub, groceries, once):
    """For each recipe, the flags of a run of a few seconds."""
    trunk, resnet = once("trunk.safetensors", write_trunk), once("resnet.safetensors", write_resnet)
    flags = {method: [*flags, f"--config.data.root={cub}"] for method, flags in TINY.items()}
    flags["acnet"].append(f"--config.model.pretrained={resnet}")
    fast = *TINY_FAST, f"--config.data.root={groceries}", f"--config.model.pretrained={trunk}"
    solved = [flag for flag in fast if "epochs" not in flag and "train.fit" not in flag]
    return flags | {"fast": fast, "solved": solved}


@pytest.fixture(scope="session")
def finished(tiny, once):
    """Gives the folder of a recipe's undisturbed tiny run. Tests must not change it."""
    return lambda name: once(name, lambda run: chrf("train", *tiny[name], f"--workdir={run}"))


@pytest.fixture(scope="session")
def abstract_step():
    """Gives the training step of a recipe's last phase, and its arguments as shapes."""
    import jax

    from chrf_jax.inference import devices
    from chrf_jax.methods import registry
    from chrf_jax.training import step
    from chrf_jax.training.optimizer import make_optimizer

    def make(settings, taxonomy, mesh=None):
        phase, images = settings.phases[-1], settings.images
        method = registry.build(settings.model, taxonomy.ancestors)
        method = method.clone(freeze_trunk=phase.freeze_trunk)
        optimizer = make_optimizer(phase, settings.train)
        size, batch = images.image_size, phase.batch_size

        def arguments():
            key = jax.random.key(0)
            variables = method.initial_variables(key)
            state = step.State(0, variables, optimizer.init(step.trainable(variables, method)))
            pixels = jax.numpy.zeros((batch, size, size, 3), "uint8")
            return state, pixels, jax.numpy.zeros((batch, len(taxonomy.levels)), "int32"), key

        colour = images.brightness, images.saturation
        train_step = step.make_train_step(method, optimizer, mesh or devices.make_mesh(), *colour)
        return train_step, jax.eval_shape(arguments)

    return make
