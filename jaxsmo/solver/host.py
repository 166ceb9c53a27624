"""Driving a concrete fit from the host, an epoch at a time, which keeps it open to a `Watch`."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsmo.arrays import COMPILER_OPTIONS
from jaxsmo.dual import Solution, Task
from jaxsmo.kernels import Kernel
from jaxsmo.rows import Points
from jaxsmo.rows.packed import Packed
from jaxsmo.solver import outer
from jaxsmo.solver.check import conclude
from jaxsmo.solver.plan import Options, Plan
from jaxsmo.solver.state import Problem
from jaxsmo.watch import Watch

Carry = TypeVar("Carry")


def solve_from_host(options: Options, kernel: Kernel, X: Any, task: Task, device: jax.Device, watch: Watch) -> Solution:
    """Solve with NumPy arrays in and out. The caller provides `full_precision`."""
    plan = Plan.of(options, kernel, X.shape, device.platform == "cpu", costly=isinstance(X, Packed) and X.has_tail)
    stop: Any = np.int64(0)

    def call(piece: Callable[..., Any], plan: Plan, *arguments: Any) -> Any:
        if watch.expired:  # taking its steps away brings a fit to an orderly end
            arguments = tuple(x._replace(max_steps=stop) if isinstance(x, Problem) else x for x in arguments)
        result = compiled(piece)(plan, *arguments)
        if piece is outer.epoch and int(result[1].steps):
            watch.go_on(np.subtract(*jax.device_get((result[1].top, result[1].bottom))).max(), result[1].a)
        return result

    X = jax.device_put(X, device)
    # X is put back, because passing it through a compiled function would copy it.
    problem, progress = call(_pose, plan, kernel, X, task)
    problem = problem._replace(points=problem.points._replace(X=X))
    for dtype in plan.dtypes:
        if progress.unsettled:
            phase = plan._replace(dtype=dtype)
            rows = call(outer.own_rows, phase, problem)
            progress = outer.refine(outer.Driver(repeat, call), phase, problem, rows, progress)
    return jax.device_get(call(conclude, plan, problem, progress))


def _pose(plan: Plan, kernel: Kernel, X: jax.Array, task: Task) -> Any:
    problem, progress = outer.pose(plan, Points.of(kernel, X, task.dual.live), task)
    return problem._replace(points=problem.points._replace(X=None)), progress


def repeat(condition: Callable[[Carry], jax.Array], body: Callable[[Carry], Carry], carry: Carry) -> Carry:
    while condition(carry):
        carry = body(carry)
    return carry


@cache
def compiled(piece: Callable[..., Any]) -> Callable[..., Any]:
    donated = ("rows",) if piece is outer.epoch else ()  # the cache is updated in place
    return jax.jit(piece, static_argnums=0, donate_argnames=donated, compiler_options=COMPILER_OPTIONS)
