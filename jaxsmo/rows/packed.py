"""Sparse rows in a form that compiled code can read: a strip of the head is made dense as it is needed.

The tail stays on the host, where SciPy multiplies it.
"""

import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsmo.arrays import Array, aligned_empty
from jaxsmo.sparse import Sparse, Split, row_squares

# Compiled code names a tail by its id, so that other rows of the same shape compile nothing.
_TAILS: weakref.WeakValueDictionary[int, "Tail"] = weakref.WeakValueDictionary()


class Tail:
    """Filled up with empty rows to `size`, and kept in the forms that products need."""

    def __init__(self, rows: Sparse, size: int) -> None:
        rows.resize(size, rows.shape[1])
        self.rows = {"float64": rows, "float32": rows.astype(np.float32)}
        self.transposed, self.everyone = self.rows["float32"].T.tocsr(), np.arange(size)

    def products(self, left: np.ndarray, right: np.ndarray, dtype: Any) -> np.ndarray:
        rows = self.rows[np.dtype(dtype).name]
        X = rows[left]
        if rows.dtype == np.float32 and np.array_equal(right, self.everyone):
            product = X @ self.transposed
        else:
            product = X @ (X if np.array_equal(left, right) else rows[right]).T
        return product.toarray(out=aligned_empty(product.shape, dtype))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    values: Array  # (n, longest) each row's entries in the head, and then zeros
    columns: Array
    tail_squares: Array
    tail_id: Array
    width: int = field(metadata={"static": True})
    has_tail: bool = field(metadata={"static": True})

    @staticmethod
    def of(X: Split, size: int) -> tuple["Packed", Tail]:
        """The rows, and then empty ones up to `size`. The caller keeps the tail alive while they are used."""
        lengths = np.diff(X.head.indptr)
        shape = size, _rounded(lengths.max())
        values, columns, filled = np.zeros(shape), np.zeros(shape, np.int32), np.arange(shape[1]) < lengths[:, None]
        values[: len(lengths)][filled], columns[: len(lengths)][filled] = X.head.data, X.head.indices
        tail = Tail(X.tail, size)
        _TAILS[id(tail)], squares = tail, row_squares(X.tail)
        # Bytes, because a callback's thread may be without 64-bit types.
        name = np.array([id(tail)], np.uint64).view(np.uint8)
        return Packed(values, columns, squares, name, _rounded(X.head.shape[1]), X.tail.nnz > 0), tail

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.width

    def __getitem__(self, index: jax.Array) -> jax.Array:
        places = jnp.arange(len(index))[:, None], self.columns[index]
        return jnp.zeros((len(index), self.width)).at[places].add(self.values[index], mode="promise_in_bounds")

    def tail_products(self, left: jax.Array, right: jax.Array, dtype: Any) -> jax.Array:
        words = np.dtype(dtype).itemsize // 4
        shape = jax.ShapeDtypeStruct((len(left), len(right) * words), jnp.uint32)
        index = left.astype(jnp.int32), right.astype(jnp.int32)
        bits = jax.pure_callback(partial(_tail_products, dtype), shape, self.tail_id, *index)
        return jax.lax.bitcast_convert_type(bits.reshape(len(left), -1, words) if words > 1 else bits, dtype)


def _tail_products(dtype: Any, name: jax.Array, left: jax.Array, right: jax.Array) -> np.ndarray:
    tail = _TAILS[int(np.asarray(name).view(np.uint64)[0])]
    return tail.products(np.asarray(left), np.asarray(right), dtype).view(np.uint32)


def _rounded(count: int) -> int:
    """Up to the next of 16, 24, 32, 48, 64..., so that similar data shares compiled code."""
    grain = max(32, 1 << (int(count) - 1).bit_length()) // 4
    return max(16, -(-int(count) // grain) * grain)
