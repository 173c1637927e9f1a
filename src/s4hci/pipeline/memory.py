"""What a search will need of memory, known before it starts."""

from collections.abc import Sequence

import numpy as np
import psutil

from s4hci.compute import threads_in_use
from s4hci.errors import InputError
from s4hci.observation import Observation

GIGABYTE = 1e9
LIBRARIES = 0.25 * GIGABYTE
CUBES = 40  # arrays the size of one exposure that a search holds at once


def memory_needed(obs: Observation, references: Sequence[Observation], threads: int) -> float:
    """Bytes at the peak, the data included: they, a mended copy, and each thread's zone."""
    held = sum(_bytes(star) for star in (obs, *references))
    zone = obs.data[:120].nbytes / 3 if np.ptp(obs.angles) else 3 * obs.data[0].nbytes
    return LIBRARIES + 2 * held + CUBES * obs.data[0].nbytes + threads * zone


def threads_within(memory: float | None, obs: Observation, references: Sequence[Observation]) -> int:
    """The most threads that fit in `memory` gigabytes, or in what is free. Refuses a job that cannot fit."""
    if memory is not None and not memory > 0:
        raise InputError(f"memory is {memory}; give a positive number of gigabytes.")
    free = psutil.virtual_memory().available + LIBRARIES + sum(_bytes(star) for star in (obs, *references))
    allowed = min(free, memory * GIGABYTE if memory else np.inf)
    for threads in range(threads_in_use(), 0, -1):
        if memory_needed(obs, references, threads) <= allowed:
            return threads
    raise InputError(
        f"This search needs about {memory_needed(obs, references, 1) / GIGABYTE:.2f} GB of memory, but only "
        f"{allowed / GIGABYTE:.2f} GB is {'free' if allowed == free else 'allowed'}; give it more, or crop "
        "the frames, or give fewer exposures."
    )


def _bytes(obs: Observation) -> int:
    return sum(array.nbytes for array in (obs.data, obs.variance, obs.mask) if array is not None)
