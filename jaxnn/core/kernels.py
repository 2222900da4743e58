"""Products and sums, written the way XLA runs them fastest. The tricks for speed stay here, out of the mathematics."""

import functools

import jax.numpy as jnp
from jax import Array

FEW = 6


def product(a: Array, b: Array) -> Array:
    """a @ b. XLA fuses a short sum with its neighbours, but runs even a tiny matrix product as a call of its own."""
    if len(b) <= FEW:
        return functools.reduce(jnp.add, (a[:, i, None] * b[i, None] for i in range(len(b))))
    return jnp.matmul(a, b, precision="highest")


def row_product(a: Array, b: Array) -> Array:
    """a @ b.T: a sum over the rows of the table."""
    return jnp.matmul(a, b.T, precision="highest")


def row_sum(a: Array) -> Array:
    return a.sum(-1)


def unit_sum(a: Array) -> Array:
    """The sum over units, as (1, rows)."""
    return functools.reduce(jnp.add, jnp.split(a, len(a))) if len(a) <= FEW else a.sum(0, keepdims=True)


def unit_max(a: Array) -> Array:
    """The maximum over units, as (1, rows)."""
    return functools.reduce(jnp.maximum, jnp.split(a, len(a))) if len(a) <= FEW else a.max(0, keepdims=True)


def dots(vectors: Array, v: Array) -> Array:
    """vectors @ v."""
    return (vectors * v[None]).sum(1)


def combine(coefficients: Array, vectors: Array) -> Array:
    """coefficients @ vectors."""
    return (coefficients[:, None] * vectors).sum(0)


def scramble(seed: Array, counter: Array) -> Array:
    """A random-looking 31-bit number for each counter. It compiles and runs much faster than `jax.random`."""
    bits = seed.astype(jnp.uint32) * jnp.uint32(0x9E3779B9) + counter.astype(jnp.uint32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return ((bits ^ (bits >> 16)) >> 1).astype(jnp.int32)
