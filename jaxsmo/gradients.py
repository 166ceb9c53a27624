"""A traced fit, and its derivative."""

import jax
import jax.numpy as jnp

from jaxsmo.dual import Solution, Task
from jaxsmo.posing import Posed
from jaxsmo.solver.plan import Options
from jaxsmo.solver.traced import solve_traced
from jaxsmo.status import Status


def solve_differentiably(options: Options, posed: Posed, task: Task, valid: jax.Array) -> Solution:
    # An invalid fit gets an empty box, so that it ends at once and disturbs no other in its batch.
    task = jax.tree.map(lambda x: jnp.where(valid, x, 0), task)
    solution = solve_traced(options, posed.kernel, posed.X, task)
    valid &= solution.status != int(Status.INVALID_INPUT)
    b, objective, gap = (jnp.where(valid, x, jnp.nan) for x in (solution.b, solution.objective, solution.gap))
    status = jnp.where(valid, solution.status, int(Status.INVALID_INPUT))
    return solution._replace(b=b, objective=objective, gap=gap, status=status)
