"""Sections 3.1 and 3.2 of the ACNet paper in float64 NumPy, in training mode, by recursion."""

import numpy as np
from scipy.special import expit, softmax


def convolution(x, p, rate=1):
    kernel = p["kernel"]
    reach = rate * (len(kernel) // 2)
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    _, height, width, _ = x.shape
    taps = (
        padded[:, i * rate : i * rate + height, j * rate : j * rate + width] @ kernel[i, j]
        for i, j in np.ndindex(kernel.shape[:2])
    )
    return sum(taps) + p.get("bias", 0)


def connected(x, p):
    return x @ p["kernel"] + p["bias"]


def norm(x, p, axes=(0, 1, 2)):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt(x.var(axes, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def unit(x, p, relu, rate=1):
    x = norm(convolution(x, p["conv"], rate), p["norm"])
    return np.maximum(x, 0) if relu else x


def pooled(x, pooling):
    return x.max((1, 2)) if pooling == "max" else x.mean((1, 2))


def root_and_l2(x):
    x = np.sign(x) * np.sqrt(np.abs(x) + 1e-6)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def centred(x, p):
    return norm(x * np.sqrt(x.shape[1]), p["descriptor_norm"], 0) / np.sqrt(x.shape[1])


def router(x, p, settings):
    x = convolution(x, p["conv"])
    if block := p.get("context"):
        positions = x.reshape(len(x), -1, x.shape[-1])
        weights = softmax(positions @ block["attention"]["kernel"][0, 0], axis=1)
        hidden = norm(connected((weights * positions).sum(1), block["squeeze"]), block["norm"], -1)
        x = x + connected(np.maximum(hidden, 0), block["expand"])[:, None, None]
    x = root_and_l2(pooled(x, settings.router_pooling))
    if settings.router_norm:
        x = centred(x, p)
    return expit(settings.router_scale * connected(x, p["decide"]))


def transformer(x, p, settings):
    relu, rates = settings.relu, settings.aspp_rates
    if rates:
        scales = [unit(x, p["aspp"][f"scale{i}"], relu, rate) for i, rate in enumerate(rates)]
        x = unit(np.concatenate(scales, -1), p["aspp"]["fuse"], relu)
    else:
        x = unit(x, p["plain"], relu)
    if block := p.get("attention"):
        hidden = np.maximum(connected(norm(x, block["norm"]).mean((1, 2)), block["squeeze"]), 0)
        x = x * expit(connected(hidden, block["expand"]))[:, None, None]
    return x


def leaf(x, p, settings):
    if settings.height > 1 or settings.lone_leaf:
        x = convolution(norm(x, p["norm"]), p["conv"])
    x = root_and_l2(pooled(x, settings.leaf_pooling))
    if settings.leaf_norm:
        x = centred(x, p)
    return softmax(connected(settings.logit_scale * x, p["classifier"]), axis=1)


def leaves(x, p, settings, node=1, reach=1.0):
    """Each leaf's prediction P and accumulated probability r, from left to right."""
    first_leaf = 2 ** (settings.height - 1)
    if node >= first_leaf:
        return [(leaf(x, p[f"leaf{node - first_leaf + 1}"], settings), reach)]
    right = router(x, p[f"router{node}"], settings)
    if node == 1 and settings.pool_below_root:
        x = (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4
    found = []
    for child, share in (2 * node, 1 - right), (2 * node + 1, right):
        y = x
        for index in range(settings.edge_depths[child % 2]):
            y = transformer(y, p[f"edge{child}_{index}"], settings)
        found += leaves(y, p, settings, child, reach * share)
    return found


def loss(predictions, labels):
    """Eq. 4"""
    mixture = sum(p * r for p, r in predictions)
    outputs = [mixture, *(p for p, _ in predictions)]
    return sum(-np.log(p[np.arange(len(labels)), labels]).mean() for p in outputs)
