"""Choosing the rows that the inner loop works on next. In a list of rows, n marks an empty place."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.solver import keys

# With this many buckets for each violator wanted, few of the worst fall into the same one.
BUCKETS_A_PICK = 8


def choose(size: int, kept: jax.Array, score: jax.Array, can_rise: jax.Array, can_fall: jax.Array) -> jax.Array:
    """The worst violators from each end of each group, and the kept rows.

    `score` is g less the middle of its extremes. The masks have a row for each group.
    """
    n = len(score)
    fresh = jnp.ones(n, bool).at[kept].set(False, mode="drop")
    # A free variable could stand at both ends, and is taken on the one that it violates more.
    rising = can_rise & (~can_fall | (score > 0))
    falling = can_fall & ~rising
    values, allowed = jnp.stack([score, -score]).repeat(len(rising), axis=0), jnp.concatenate([rising, falling])
    ends = _nearly_largest((size - len(kept)) // len(values), values, allowed & fresh)
    return jnp.concatenate([ends.T.reshape(-1), kept])


def keep(working: jax.Array, change: jax.Array, free: jax.Array) -> jax.Array:
    """The half to carry into the next round: the free variables that moved most, and then the newest."""
    return working[lax.top_k(jnp.where(free, jnp.abs(change), 0).astype(jnp.float32), len(working) // 2)[1]]


def _nearly_largest(count: int, values: jax.Array, allowed: jax.Array) -> jax.Array:
    """For each row, the places of about its `count` largest allowed values, the very largest first.

    The values are dealt into buckets and only each bucket's best competes: one pass, in place of a sort.
    """
    rows, n = values.shape
    buckets = min(n, BUCKETS_A_PICK * count)
    depth = -(-n // buckets)
    values = jnp.pad(jnp.where(allowed, values, -jnp.inf), ((0, 0), (0, depth * buckets - n)), constant_values=-jnp.inf)
    dealt = values.reshape(rows, depth, buckets)
    level = keys.place(
        keys.pack(dealt, True, lax.broadcasted_iota(jnp.int32, dealt.shape, 1), depth).max(axis=1), depth
    )
    best, bucket = lax.top_k(dealt.max(axis=1), count)
    return jnp.where(best > -jnp.inf, jnp.take_along_axis(level, bucket, axis=1) * buckets + bucket, n)
