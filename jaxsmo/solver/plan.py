"""The settings that decide shapes and code paths, for each kind of device."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxsmo.kernels import Kernel, Linear, Precomputed
from jaxsmo.solver import inner

INNER_LOOPS = ("auto", "cpu", "portable", "pallas")
MB = 2**20
CPU_MEMORY = 1024 * MB
UNSEEN_DEVICE_MEMORY = 4096 * MB  # when compiling for an accelerator that this process does not have

CPU_WORKING_SET, CPU_TILE = 1024, (1024, 256)
ACCELERATOR_WORKING_SET, ACCELERATOR_TILE = 1024, (16384, 1024)
# Up to this many rows, float32 would save a CPU less time than it takes to compile.
FLOAT64_MAX_ROWS = 512
# Below this many features, a CPU computes a row about as fast as it first writes and then reads one.
CACHE_MIN_FEATURES = 400


class Options(NamedTuple):
    """What the caller chose."""

    selection: str
    inner_loop: str
    memory: float | None  # in MB
    x64: bool
    result_dtype: str


class Plan(NamedTuple):
    selection: str
    inner_loop: str
    memory: int  # in bytes
    dtype: str  # of kernel values and of the inner loop; outside it, a and g are float64
    result_dtype: str
    working_set: int
    tile: tuple[int, int]  # rows to update × changed variables, in one block of kernel values
    cached: bool

    @staticmethod
    def of(options: Options, kernel: Kernel, shape: tuple[int, ...], on_cpu: bool) -> "Plan":
        n, features = shape
        inner_loop = _choose_inner_loop(options.inner_loop, on_cpu)
        memory = default_memory(on_cpu) if options.memory is None else int(options.memory * MB)
        cached = inner_loop == "cpu" and features >= CACHE_MIN_FEATURES and not isinstance(kernel, Linear | Precomputed)
        if inner_loop == "cpu":
            # A working set's block is computed afresh each round, so on wide data a smaller one pays.
            working_set, tile = min(n, CPU_WORKING_SET // (2 if cached and n > 2 * CPU_WORKING_SET else 1)), CPU_TILE
        else:
            working_set, tile = min(-(-n // 128) * 128, ACCELERATOR_WORKING_SET), ACCELERATOR_TILE
        dtype = "float64" if options.x64 or (inner_loop == "cpu" and n <= FLOAT64_MAX_ROWS) else "float32"
        return Plan(options.selection, inner_loop, memory, dtype, options.result_dtype, working_set, tile, cached)

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The precisions to try in turn."""
        return ("float32", "float64") if self.dtype == "float32" else ("float64",)

    @property
    def inner_solver(self) -> Callable[..., tuple[jax.Array, jax.Array]]:
        if self.inner_loop == "pallas":
            from jaxsmo.solver import one_block

            return one_block.solve
        return inner.solve_on_cpu if self.inner_loop == "cpu" else inner.solve_portably

    @property
    def side_by_side(self) -> bool:
        """Whether a batch's fits run together, to share each launch, or in turn, to wait for no other."""
        return self.inner_loop != "cpu"

    @property
    def itemsize(self) -> int:
        return jax.numpy.dtype(self.dtype).itemsize

    def bytes_a_fit(self, n: int) -> int:
        """What a fit needs beside a stored matrix: two copies of its block, and its vectors."""
        return 2 * self.working_set**2 * self.itemsize + 256 * n

    def cache_rows(self, n: int, features: int) -> int:
        """How many rows to cache: within the budget, and no more than are likely to be support vectors."""
        capacity = min(self.memory // (n * self.itemsize) - features, n // 4)  # the cache holds a copy of X too
        return capacity if self.cached and capacity >= self.working_set else 0


def _choose_inner_loop(asked: str, on_cpu: bool) -> str:
    if asked == "auto" and on_cpu:
        return "cpu"
    if asked == "auto":  # the one-block kernel only on the kind of card, and from the JAX, that it has run on
        return "pallas" if _compute_capabilities() == {9} and jax.__version_info__ >= (0, 11) else "portable"
    if asked == "pallas" and any(major < 9 for major in _compute_capabilities()):
        raise ValueError('inner_loop="pallas" needs NVIDIA GPUs of compute capability 9 or more; use "portable"')
    return asked


def _compute_capabilities() -> set[int]:
    """The major versions of this process's accelerators, with 0 for one that is not NVIDIA's."""
    versions = (str(getattr(d, "compute_capability", "")) for d in jax.local_devices() if d.platform != "cpu")
    return {int(version.split(".")[0]) if "." in version else 0 for version in versions}


def default_memory(on_cpu: bool) -> int:
    if on_cpu:
        return CPU_MEMORY
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in jax.local_devices()]
    return min(limit // 2 if limit else UNSEEN_DEVICE_MEMORY for limit in limits)
