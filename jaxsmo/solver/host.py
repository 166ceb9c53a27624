"""Driving a concrete fit from the host, an epoch at a time, which keeps it open to Ctrl-C."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax

from jaxsmo.arrays import COMPILER_OPTIONS, full_precision
from jaxsmo.dual import Solution
from jaxsmo.kernels import Kernel
from jaxsmo.rows import Points
from jaxsmo.solver import outer
from jaxsmo.solver.check import conclude
from jaxsmo.solver.plan import Options, Plan

Carry = TypeVar("Carry")


def solve_from_host(options: Options, kernel: Kernel, X: Any, task: outer.Task, device: jax.Device) -> Solution:
    """Solve with NumPy arrays in and out."""
    plan = Plan.of(options, kernel, X.shape, on_cpu=device.platform == "cpu")
    if plan.inner_loop == "pallas" and device.platform != "gpu":
        raise ValueError(f'inner_loop="pallas" needs an NVIDIA GPU, but this fit is on {device}')
    with full_precision(), jax.default_device(device):
        X = jax.device_put(X, device)
        # X is put back, because passing it through a compiled function would copy it.
        problem, progress = _call(_pose, plan, kernel, X, task)
        problem = problem._replace(points=problem.points._replace(X=X))
        for dtype in plan.dtypes:
            if progress.unsettled:
                phase = plan._replace(dtype=dtype)
                rows = _call(outer.own_rows, phase, problem)
                progress = outer.refine(outer.Driver(_repeat, _call), phase, problem, rows, progress)
        return jax.device_get(_call(conclude, plan, problem, progress))


def _pose(plan: Plan, kernel: Kernel, X: jax.Array, task: outer.Task) -> Any:
    problem, progress = outer.pose(plan, Points.of(kernel, X, task.dual.live), task)
    return problem._replace(points=problem.points._replace(X=None)), progress


def _repeat(condition: Callable[[Carry], jax.Array], body: Callable[[Carry], Carry], carry: Carry) -> Carry:
    while condition(carry):
        carry = body(carry)
    return carry


def _call(piece: Callable[..., Any], plan: Plan, *arguments: Any) -> Any:
    return _compiled(piece)(plan, *arguments)


@cache
def _compiled(piece: Callable[..., Any]) -> Callable[..., Any]:
    donated = ("rows",) if piece is outer.epoch else ()  # the cache is updated in place
    return jax.jit(piece, static_argnums=0, donate_argnames=donated, compiler_options=COMPILER_OPTIONS)
