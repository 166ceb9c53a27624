"""Driving a fit wholly under `lax.while_loop`, with a batching rule of its own.

Plain `vmap` would make every fit wait for the slowest and compute its own kernel values. Here the fits that
share a kernel and rows become one flat batch, which stores their kernel matrix once if the budget allows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsmo.arrays import full_precision, in_any_member
from jaxsmo.dual import Solution
from jaxsmo.kernels import Kernel
from jaxsmo.rows import Points, StoredRows
from jaxsmo.solver import outer
from jaxsmo.solver.check import conclude
from jaxsmo.solver.plan import Options, Plan
from jaxsmo.solver.state import Problem, Progress

DRIVER = outer.Driver(lax.while_loop, lambda piece, *arguments: piece(*arguments))


def solve_traced(options: Options, kernel: Kernel, X: jax.Array, task: outer.Task, shareable: bool) -> Solution:
    """`shareable` is false if the kernel closes over a tracer, which a batching rule cannot see."""

    def on(on_cpu: bool) -> Solution:
        plan = Plan.of(options, len(X), on_cpu)
        solve = _with_batching_rule(plan, options.dtypes) if shareable else partial(_solve, plan, options.dtypes)
        return jax.tree.map(lambda x: x[0], solve((kernel, X), jax.tree.map(lambda x: x[None], task)))

    return lax.platform_dependent(cpu=partial(on, True), default=partial(on, False))


def _solve(plan: Plan, dtypes: tuple[str, ...], shared: tuple[Kernel, jax.Array], tasks: outer.Task) -> Solution:
    """Solve a flat batch of tasks on one kernel."""
    with full_precision():
        kernel, X = shared
        points = Points.of(kernel.astype(jnp.float64), X, tasks.dual.live.any(axis=0))

        def pose(task: outer.Task) -> tuple[Problem, Progress]:
            problem, progress = outer.pose(plan, points, task)
            return problem._replace(points=None), progress

        problems, progress = jax.vmap(pose)(tasks)
        for dtype in dtypes:
            refine = partial(_refine, plan._replace(dtype=dtype), points, problems)
            progress = lax.cond(in_any_member(progress.unsettled.any()), refine, lambda same: same, progress)
        solutions = _each(partial(conclude, plan), points, problems, progress, at_once=1)
        return jax.tree.map(lambda x: x.astype(plan.result_dtype) if x.dtype == jnp.float64 else x, solutions)


def _refine(plan: Plan, points: Points, problems: Problem, progress: Progress) -> Progress:
    count, n = progress.a.shape
    spare = plan.memory - n * n * plan.itemsize
    stored, at_once = None, 1
    if count > 1 and spare >= 0:
        stored = StoredRows.of(points, plan.dtype, dense=plan.side_by_side)
        at_once = max(1, spare // plan.bytes_a_fit(n)) if plan.side_by_side else 1

    def refine(problem: Problem, progress: Progress) -> Progress:
        return outer.refine(DRIVER, plan, problem, stored or outer.own_rows(plan, points), progress)

    return _each(refine, points, problems, progress, at_once)


def _each(
    function: Callable[[Problem, Progress], Any], points: Points, problems: Problem, progress: Progress, at_once: int
) -> Any:
    def one(member: tuple[Problem, Progress]) -> Any:
        return function(member[0]._replace(points=points), member[1])

    return _map(one, (problems, progress), at_once)


def _map(function: Callable[[Any], Any], batch: Any, at_once: int) -> Any:
    """`vmap`, in equal chunks of at most `at_once`. Unlike `lax.map`, it never compiles a second copy for the rest."""
    count = len(jax.tree.leaves(batch)[0])
    if at_once == 1 or count == 1:
        return lax.map(function, batch)
    chunks = -(-count // at_once)
    order = jnp.minimum(jnp.arange(chunks * -(-count // chunks)), count - 1).reshape(chunks, -1)
    results = lax.map(jax.vmap(function), jax.tree.map(lambda x: x[order], batch))
    return jax.tree.map(lambda x: x.reshape(order.size, *x.shape[2:])[:count], results)


def _with_batching_rule(plan: Plan, dtypes: tuple[str, ...]) -> Callable[..., Solution]:
    solve = jax.custom_batching.custom_vmap(partial(_solve, plan, dtypes))

    @solve.def_vmap
    def rule(size: int, batched: list[Any], shared: Any, tasks: outer.Task) -> tuple[Solution, Any]:
        tasks = jax.tree.map(lambda x, b: x if b else jnp.broadcast_to(x, (size, *x.shape)), tasks, batched[1])
        if any(jax.tree.leaves(batched[0])):

            def member(index: jax.Array) -> Solution:
                own = jax.tree.map(lambda x, b: x[index] if b else x, shared, batched[0])
                return solve(own, jax.tree.map(lambda x: x[index], tasks))

            solutions = lax.map(member, jnp.arange(size))
        else:
            flat = solve(shared, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tasks))
            solutions = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), flat)
        return solutions, jax.tree.map(lambda _: True, solutions)

    return solve
