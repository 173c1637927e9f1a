"""How a search's time and memory grow at ten times the exposures, the channels or the pixels."""

import time
import tracemalloc

from full_size import sequence

import s4hci

USUAL = {"size": 91, "exposures": 20, "channels": 12}
LARGER = {"exposures": 200, "channels": 120, "size": 287}


def cost(**settings):
    obs = sequence(**settings)
    tracemalloc.start()
    s4hci.detect(obs, threads=1)
    peak = tracemalloc.get_traced_memory()[1] + obs.data.nbytes
    tracemalloc.stop()
    start = time.perf_counter()
    s4hci.detect(obs, threads=1)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    seconds, memory = cost(**USUAL)
    for name, value in LARGER.items():
        more_seconds, more_memory = cost(**USUAL | {name: value})
        print(
            f"{name:10} {value:4}: {more_seconds / seconds:4.1f} x time, {more_memory / memory:4.1f} x memory"
        )
