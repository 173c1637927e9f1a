"""Where the arithmetic runs: threads, the device, and who hears of progress."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import psutil
from array_api_compat import array_namespace, is_cupy_array
from threadpoolctl import ThreadpoolController

from s4hci.errors import InputError

Array: TypeAlias = Any  # any array of the array API standard
Progress: TypeAlias = Callable[[str, int, int], None]  # stage, steps done, steps in all
Item = TypeVar("Item")
Result = TypeVar("Result")
_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # of Linux's control groups, versions 2 and 1


@dataclass(frozen=True)
class Resources:
    threads: int | None = None
    xp: Any = np
    progress: Progress | None = None


_resources: ContextVar[Resources | None] = ContextVar("resources", default=None)


def current() -> Resources:
    return _resources.get() or Resources()


@contextmanager
def using(threads: int | None = None, device: Any = None, progress: Progress | None = None) -> Iterator[None]:
    """Run the block on these resources; what is not given stays as it was.

    `device` is "cpu", "cuda" or an array API namespace. BLAS gets one thread, because `each` does the
    sharing out: the two kinds of threads together oversubscribe the cores.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads is {threads}; give 1 or more.")
    outer = current()
    xp = outer.xp if device is None else _namespace(device)
    token = _resources.set(Resources(threads or outer.threads, xp, progress or outer.progress))
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _resources.reset(token)


def each(function: Callable[[Item], Result], items: Iterable[Item], stage: str = "") -> list[Result]:
    """`function` of every item, in order, on the threads in use. A named stage reports its progress."""
    items, resources = list(items), current()
    threads = min(threads_in_use(), len(items)) if resources.xp is np else 1

    if threads <= 1:
        return counted(map(function, items), len(items), stage)
    alone = replace(resources, threads=1, progress=None)
    pool = ThreadPoolExecutor(threads, initializer=_resources.set, initargs=(alone,))
    try:
        return counted(pool.map(function, items), len(items), stage)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the whole queue


def counted(results: Iterable[Result], count: int, stage: str) -> list[Result]:
    """The results as they come. A named stage reports its progress."""
    done, progress = [], current().progress
    for result in results:
        done.append(result)
        if stage and progress:
            progress(stage, len(done), count)
    if stage and progress and len(done) < count:  # it needed fewer steps than it might have
        progress(stage, count, count)
    return done


def threads_in_use() -> int:
    return current().threads or _cores()


def free_memory(root: Path = Path("/")) -> float:
    """The bytes that this process can still take, within the limit of any container or batch job."""
    free, groups = psutil.virtual_memory().available, root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if controller in _LIMITS else ():
            file = root / "sys/fs/cgroup" / controller / group.relative_to("/") / _LIMITS[controller]
            if file.exists() and (limit := file.read_text().strip()).isdecimal():
                free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return max(free, 0)


def to_device(array: np.ndarray) -> Array:
    return current().xp.asarray(array)


def to_host(array: Array) -> np.ndarray:
    return array.get() if is_cupy_array(array) else np.from_dlpack(array)


@dataclass(frozen=True, eq=False)
class Sparse:
    """A SciPy sparse matrix that multiplies arrays on their own device. The array API has no sparse type."""

    matrix: Any

    def __call__(self, columns: Array) -> Array:
        if is_cupy_array(columns):
            return self._on_gpu @ columns
        return array_namespace(columns).asarray(self.matrix @ to_host(columns))

    @cached_property
    def _on_gpu(self) -> Any:
        return import_module("cupyx.scipy.sparse").csr_matrix(self.matrix.tocsr())


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg")  # SciPy brings a BLAS of its own, which must be loaded to be limited
    return ThreadpoolController()


def _namespace(device: Any) -> Any:
    if not isinstance(device, str):
        return device
    if device == "cpu":
        return np
    if device != "cuda":
        raise InputError(f"The device {device!r} is unknown; give 'cpu' or 'cuda'.")
    try:  # a product needs the driver, the compiler and cuBLAS, each of which fails in its own way
        ones = import_module("cupy").ones((2, 2), "f4")
        (ones @ ones + ones).get()
    except Exception as error:
        raise InputError(
            f"The device 'cuda' is not available ({error}). It needs an NVIDIA GPU and s4hci's extra 'gpu'; "
            "or use the device 'cpu'."
        ) from error
    return import_module("array_api_compat.cupy")
