"""Net-5 as a plain `jax.lax` convolution, trained by `jax.grad`. None of jaxnn's code computes anything here."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.digits import Classifier, Settings, inputs
from experiments.esl import Digits

# Patches lie two pixels apart, but the last would cross the edge, and moves inwards.
CORNERS = np.array([0, 2, 4, 6, 8, 10, 12, 13])


class Layer(NamedTuple):
    w: Array
    b: Array  # biases are not shared between positions


def logits(layers: Sequence[Layer], x: Array | np.ndarray) -> Array:
    first, second, last = layers
    everywhere = jax.lax.conv(jnp.reshape(x, (-1, 1, 16, 16)), first.w, (1, 1), "VALID")
    h = jnp.tanh(everywhere[:, :, CORNERS][:, :, :, CORNERS] + first.b[None])
    h = jnp.tanh(jax.lax.conv(h, second.w, (1, 1), "VALID") + second.b[None])
    return h.reshape(len(h), -1) @ last.w.T + last.b[None]


def objective(layers: Sequence[Layer], x: Array, digit: Array, decay: float) -> Array:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits(layers, x), digit).mean()
    return loss + decay / 2 * sum(jnp.sum(layer.w**2) for layer in layers)


def random_start(maps: tuple[int, int], scale: float, rng: np.random.Generator) -> list[Layer]:
    def layer(weights: tuple[int, ...], biases: tuple[int, ...]) -> Layer:
        std = scale / np.sqrt(np.prod(weights[1:]))
        return Layer(jnp.asarray(rng.normal(0, std, weights)), jnp.asarray(rng.normal(0, std, biases)))

    first, second = maps
    return [
        layer((first, 1, 3, 3), (first, 8, 8)),
        layer((second, first, 5, 5), (second, 4, 4)),
        layer((10, second * 16), (10,)),
    ]


def fit(maps: tuple[int, int], tables: Sequence[Digits], settings: Settings) -> list[Classifier]:
    """Trains one network on each table. `maps` counts each hidden layer's feature maps: Net-5 has (2, 4)."""
    adam = optax.adam(optax.cosine_decay_schedule(settings.learning_rate, settings.steps))

    @jax.jit
    def step(
        layers: list[Layer], state: optax.OptState, x: Array, digit: Array, decay: float
    ) -> tuple[list[Layer], optax.OptState]:
        updates, state = adam.update(jax.grad(objective)(layers, x, digit, decay), state)
        return optax.apply_updates(layers, updates), state

    def classify(layers: list[Layer], pixels: np.ndarray) -> Array:
        return jax.jit(logits)(layers, inputs(pixels, settings))

    rng = np.random.default_rng(0)
    classifiers: list[Classifier] = []
    for table in tables:
        x = inputs(table.pixels, settings)
        layers = random_start(maps, settings.start_scale, rng)
        state = adam.init(layers)
        for batch in rng.integers(len(x), size=(settings.steps, settings.batch_size)):
            layers, state = step(layers, state, x[batch], table.digit[batch], settings.decay / len(x))
        classifiers.append(functools.partial(classify, layers))
    return classifiers
