"""`argmax` as a plain integer `max`, which a CPU vectorises and a GPU kernel can do at all.

A key is a float's bits, ordered as an integer, with its lowest bits replaced by the place. Values that differ
only in those bits tie, and the first wins. Callers therefore centre their values on the range that matters.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Float64 can spare these, and then a tie in exact arithmetic stays one after rounding.
FLOAT64_TIE_BITS = 28


def _place_mask(size: int, dtype: np.dtype) -> int:
    bits = max((size - 1).bit_length(), FLOAT64_TIE_BITS if dtype.itemsize == 8 else 0)
    return 2**bits - 1


def _ordered(bits: jax.Array) -> jax.Array:
    """Between a float's bits and an integer of the same order, either way."""
    return jnp.where(bits < 0, bits ^ bits.dtype.type(np.iinfo(bits.dtype).max), bits)


def _ordered_bits(values: jax.Array) -> jax.Array:
    return _ordered(lax.bitcast_convert_type(values, np.dtype(f"int{8 * values.dtype.itemsize}")))


def pack(values: jax.Array, allowed: jax.Array | bool, places: jax.Array, size: int) -> jax.Array:
    """Keys for values at `places`, which are below `size`. One that is not allowed is the lowest integer."""
    ordered = _ordered_bits(values)
    integer = ordered.dtype
    keys = (ordered | integer.type(_place_mask(size, integer))) - places.astype(integer)
    return jnp.where(allowed, keys, integer.type(np.iinfo(integer).min))


def place(key: jax.Array, size: int) -> jax.Array:
    """The place that a key was packed with. The last, if it was not allowed."""
    mask = key.dtype.type(_place_mask(size, key.dtype))
    return jnp.minimum(mask - (key & mask), key.dtype.type(size - 1)).astype(jnp.int32)


def largest(*keys: jax.Array) -> tuple[jax.Array, ...]:
    """The maximum of each array of keys along its last axis, in one pass.

    XLA:CPU fuses and vectorises a reduction of several arrays, but splits that of one array into slow
    stages. So a lone array is reduced together with its minimum, which changes nothing.
    """
    limits = np.iinfo(keys[0].dtype)
    lowest, highest = keys[0].dtype.type(limits.min), keys[0].dtype.type(limits.max)
    axis = (keys[0].ndim - 1,)
    if len(keys) > 1:
        return lax.reduce(keys, (lowest,) * len(keys), lambda x, y: tuple(map(lax.max, x, y)), axis)
    ends = lax.reduce(keys * 2, (lowest, highest), lambda x, y: (lax.max(x[0], y[0]), lax.min(x[1], y[1])), axis)
    return (lax.max(*ends),)


def maxima(*vectors: jax.Array) -> list[jax.Array]:
    """The exact maximum of each array of floats along its last axis."""
    tops = largest(*map(_ordered_bits, vectors))
    return [lax.bitcast_convert_type(_ordered(top), vectors[0].dtype) for top in tops]
