"""The mathematics once more, in plain NumPy with rows first, for the engine to be held against."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn import core


def own_activation(z):
    return jnp.sin(z)


def own_loss(output, target):
    return jnp.log1p((output - target) ** 2)


def logistic(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return logistic(z) if z.shape[1] == 1 else np.exp(z) / np.exp(z).sum(1, keepdims=True)


ACTIVATIONS = {
    "identity": lambda z: z,
    "logistic": logistic,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * logistic(z),
    "softplus": lambda z: np.log1p(np.exp(z)),
    own_activation: np.sin,
}
OUTPUTS = {**ACTIVATIONS, "softmax": softmax}

# Of the prediction p and the target y.
LOSSES = {
    "cross_entropy": lambda p, y: -y * np.log(p) - ((1 - y) * np.log(1 - p) if y.shape[1] == 1 else 0),
    "squared": lambda p, y: (p - y) ** 2 / 2,
    "absolute": lambda p, y: np.abs(p - y),
    "huber": lambda p, y: np.where(np.abs(p - y) <= 1, (p - y) ** 2 / 2, np.abs(p - y) - 0.5),
    "poisson": lambda p, y: p - y * np.log(p),
    0.8: lambda p, y: np.maximum(0.8 * (y - p), 0.2 * (p - y)),
    own_loss: lambda p, y: np.log1p((p - y) ** 2),
}
PENALTIES = {"l2": lambda w: w**2, "elimination": lambda w: w**2 / (1 + w**2)}


def forward(net, params, x):
    *hidden, last = params
    for layer, activation in zip(hidden, net.activations, strict=False):
        h = ACTIVATIONS[activation](x @ layer["w"].T + layer["b"])
        x = np.hstack([x, h]) if net.shortcuts else h
    output = "softmax" if net.loss == "cross_entropy" else net.output_activation
    z = OUTPUTS[output](x @ last["w"].T + last["b"])
    return np.exp(z) if net.loss == "poisson" else z


def objective(net, params, x, y, decay=0.0, weights=None):
    loss = np.average(LOSSES[net.loss](forward(net, params, x), y).sum(1), weights=weights)
    return loss + decay / 2 * sum(PENALTIES[net.penalty](layer["w"]).sum() for layer in params)


def gradient(net, params, x, y, decay=0.0):
    """As one vector, for tanh layers under cross-entropy or squared error."""
    below = [x]
    for layer in params[:-1]:
        below.append(np.tanh(below[-1] @ layer["w"].T + layer["b"]))
    delta, parts = (forward(net, params, x) - y) / len(x), []
    for layer, h in zip(params[::-1], below[::-1], strict=True):
        parts = [delta.sum(0), (delta.T @ h + decay * layer["w"]).ravel(), *parts]
        delta = delta @ layer["w"] * (1 - h**2)
    return np.concatenate(parts)


def table(net, rows, seed=0):
    """Random inputs, and targets of the kind that the network's loss takes."""
    rng, outputs = np.random.default_rng(seed), net.sizes[-1]
    x = rng.normal(size=(rows, net.sizes[0]))
    if net.loss == "cross_entropy":
        return x, np.eye(max(outputs, 2))[rng.integers(max(outputs, 2), size=rows), :outputs]
    return x, rng.poisson(2, (rows, outputs)) * 1.0 if net.loss == "poisson" else rng.normal(size=(rows, outputs))


def starts(net, *lanes, seed=0, spread=0.4, dtype=np.float64):
    return core.unflatten(net, np.random.default_rng(seed).normal(0, spread, (*lanes, net.weight_count)).astype(dtype))


def lane(params, index):
    return jax.tree.map(lambda a: a[index], params)
