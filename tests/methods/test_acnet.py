import acnet_in_numpy as paper
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_variables

from chrf_jax.backbones import BACKBONES
from chrf_jax.backbones.resnet import ResNet
from chrf_jax.methods.acnet.method import Acnet
from chrf_jax.methods.acnet.tree import Leaf, NeuralTree
from chrf_jax.methods.method import shapes

KEY = jax.random.key(0)
STEM = ResNet(blocks=(0, 0, 0, 0), stem=6)  # 32 pixels give 8 × 8 features
ANCESTORS = (0, 0, 1, 1, 1), (0, 1, 2, 3, 4)
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3)).astype("f")
LABELS = np.array([[0, 1], [1, 4], [1, 2]])


def acnet(**settings):
    small = {
        "width": 8,
        "leaf_expansion": 2,
        "pool_below_root": False,
        "reduction": 2,
        "aspp_rates": (1, 3, 9),
    }
    return Acnet(STEM, ANCESTORS, freeze_trunk=False, **small | settings)


def terms_of(method, variables, images, labels):
    terms, _ = method.apply(
        variables, STEM.normalize(images), labels, KEY, method="loss_terms", mutable=True
    )
    return terms


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"height": 1},
        {"height": 1, "lone_leaf": True, "leaf_pooling": "max"},
        {"height": 2, "edge_depths": (0, 0), "router_norm": True},
        {"height": 2, "pool_below_root": True, "edge_depths": (1, 1), "router_pooling": "max"},
        {"height": 2, "aspp_rates": (), "attention": False, "context": False},
        {"height": 2, "relu": False, "leaf_norm": True, "router_scale": 0.2, "logit_scale": 2.0},
    ],
    ids=str,
)
def test_agrees_with_the_equations_in_numpy(settings):
    method = acnet(**settings)
    variables = random_variables(method)

    def run(module):
        tree = module(STEM.normalize(IMAGES), True)
        return tree, sum(module.loss_terms(STEM.normalize(IMAGES), LABELS, KEY).values())

    (tree, loss), _ = jax.jit(lambda v: method.apply(v, method=run, mutable=True))(variables)
    expected = paper.leaves(np.float64(tree.features[1]), variables["params"], method)
    assert tree.leaves.shape[1] == len(expected) == 2 ** (method.height - 1)
    assert_allclose(np.exp(tree.leaves), np.stack([p for p, _ in expected], 1), atol=2e-5)
    assert_allclose(np.exp(tree.mixture), sum(p * r for p, r in expected), atol=2e-5)
    assert_allclose(loss, paper.loss(expected, LABELS[:, 1]), rtol=2e-5)


def test_at_height_1_only_a_classifier_follows_the_backbone():
    params = shapes(acnet(height=1))["params"]
    assert params.keys() == {"trunk", "leaf1"} and params["leaf1"].keys() == {"classifier"}


@pytest.mark.parametrize(("side", "rates"), [(28, (1, 6, 12, 18)), (8, (1, 2, 3, 5))])
def test_aspps_rates_are_in_proportion_to_the_map(side, rates):
    features = np.random.default_rng(0).normal(size=(1, side, side, 2)).astype("f")
    fields = {"classes": 3, "height": 2, "width": 2, "edge_depths": (1, 0), "relu": False}
    variables = jax.jit(NeuralTree(**fields).init)(KEY, features)

    def at_left_leaf(**given):
        return jax.jit(NeuralTree(**fields, **given).apply)(variables, features).features[2]

    assert_allclose(at_left_leaf(), at_left_leaf(aspp_rates=rates), atol=1e-6)
    assert not np.allclose(at_left_leaf(), at_left_leaf(aspp_rates=(1, 4, 4, 4)), atol=1e-3)


@pytest.mark.parametrize("height", [1, 2, 3, 4])
def test_predictions_sum_to_one(height):
    method = acnet(height=height, edge_depths=(1, 0), aspp_rates=(), attention=False, context=False)
    predict = jax.jit(lambda v: method.apply(v, STEM.normalize(IMAGES), method="predict"))
    for seed in range(3):
        log_probs, _, _, statistics = jax.device_get(predict(random_variables(method, seed)))
        coarse, fine = map(np.exp, log_probs["mixture"])
        assert_allclose(fine.sum(1), 1, rtol=1e-5)
        assert_allclose(coarse.T, [fine[:, :2].sum(1), fine[:, 2:].sum(1)], rtol=1e-5)
        shares = [share for name, share in statistics.items() if name.endswith("routing_share")]
        assert len(shares) == 2 ** (height - 1)
        assert_allclose(sum(shares), 1, rtol=1e-5)
        if height > 1:  # the right half of the leaves lies behind the root's right edge
            right = statistics["router1/right_probability"]
            assert_allclose(sum(shares[len(shares) // 2 :]), right, rtol=1e-5)


@pytest.fixture(scope="module")
def gradients():
    method = acnet(height=2, edge_depths=(1, 0), aspp_rates=(1,))

    def loss(params, variables, labels):
        return sum(terms_of(method, variables | {"params": params}, IMAGES, labels).values())

    both = jax.jit(jax.value_and_grad(loss))
    return method, lambda variables, labels=LABELS: both(variables["params"], variables, labels)


@pytest.mark.slow
@pytest.mark.parametrize("router_bias", [-1e4, 1e4])
def test_a_saturated_router_keeps_gradients_finite(gradients, router_bias):
    variables = random_variables(gradients[0])
    variables["params"]["router1"]["decide"]["bias"][:] = router_bias
    loss, found = gradients[1](variables)
    assert loss < 20 and all(np.isfinite(x).all() for x in jax.tree.leaves(found))
    assert all(np.any(found[leaf]["conv"]["kernel"]) for leaf in ("leaf1", "leaf2"))


@pytest.mark.slow
def test_all_zero_features_keep_gradients_finite(gradients):
    loss, found = gradients[1](jax.tree.map(np.zeros_like, random_variables(gradients[0])))
    assert_allclose(loss, 3 * np.log(5), rtol=1e-6)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))


@pytest.mark.slow
def test_a_coarse_label_stands_for_all_classes_below_it(gradients):
    uniform = jax.tree.map(np.zeros_like, random_variables(gradients[0]))
    loss, _ = gradients[1](uniform, np.array([[0, -1], [1, -1], [-1, -1]]))
    assert_allclose(loss, -np.log(2 / 5) - np.log(3 / 5), rtol=1e-5)


def test_shapes_of_figure_2():
    method = Acnet(BACKBONES["vgg16"], ANCESTORS)
    image = jax.ShapeDtypeStruct((1, 448, 448, 3), "f")
    tree, variables = jax.eval_shape(lambda x: method.init_with_output(KEY, x), image)
    shapes = [tree.features[node].shape[1:] for node in range(1, 8)]
    assert shapes == [(56, 56, 512), *[(28, 28, 512)] * 6]
    on_resnet = Acnet(BACKBONES["resnet18"], ANCESTORS, height=2)
    unpooled, _ = jax.eval_shape(lambda x: on_resnet.init_with_output(KEY, x), image)
    assert {x.shape[1] for x in unpooled.features.values()} == {28}
    edges = sorted(name for name in variables["params"] if name.startswith("edge"))
    assert [name[4] for name in edges] == list("223445667")
    assert variables["params"]["leaf4"]["classifier"]["kernel"].shape == (8192, 5)


def test_added_layers_start_with_caffes_xavier():
    variables = jax.jit(
        lambda: Leaf(40, 300, "max").init(KEY, np.zeros((1, 1, 1, 12), "f"), False)
    )()
    for layer, fan_in in ("conv", 12), ("classifier", 300):
        kernel = variables["params"][layer]["kernel"]
        assert_allclose([np.abs(kernel).max(), np.std(kernel)], np.sqrt([3, 1]) / fan_in**0.5, 0.03)
