"""The peak memory of each job against its estimate, on inputs of several shapes.

python benchmarks/memory.py [--inputs NAME...] [--jobs NAME...] [--threads 2] [--keep FOLDER]

Each job runs in a fresh process, and its peak is that process's: the libraries and the data are included.
"At once" is the figure with which the job is refused before it starts, which is for one thread. The exit
status is 1 if any peak is above its estimate.
"""

import argparse
import multiprocessing
import re
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

# The preset, exposures, channels and width; and the degrees of rotation.
INPUTS = {
    "small": ("p1640", 10, 32, 101, 0),
    "turning": ("sphere", 24, 39, 161, 30),
    "flawed": ("sphere", 24, 39, 161, 30),
    "bare": ("gpi", 12, 20, 141, 30),
    "still": ("sphere", 40, 39, 161, 0),
    "wide": ("sphere", 6, 12, 290, 30),
    "long": ("sphere", 400, 2, 101, 90),
    "coarse": ("charis", 30, 22, 141, 60),
    "full": ("sphere", 100, 39, 290, 30),
    "full-flawed": ("sphere", 100, 39, 290, 30),
}
JOBS = ("detect", "limits", "characterize", "run", "references", "PCA", "KLIP", "LOCI", "S4")
REFERENCES = 3
PLACE = {"separation": 22, "position_angle": 70}


def save(name, seed, folder):
    from full_size import sequence

    import s4hci
    from s4hci.io import write

    preset, exposures, channels, size, rotation = INPUTS[name]
    obs = sequence(size, exposures, preset, seed, channels=channels)
    obs = obs.replace(angles=np.linspace(0, rotation, exposures))
    obs = s4hci.inject(obs, s4hci.Companion(**PLACE, contrast=1e-4))
    if name.endswith("flawed"):  # NaN, a mask, a variance, and a centre for each frame
        rng, data, mask = np.random.default_rng(seed), obs.data.copy(), np.zeros(obs.data.shape, bool)
        data[..., :12, :12] = data.ravel()[rng.integers(0, data.size, data.size // 1000)] = np.nan
        mask[::2, :, 40:46, 20:26] = True
        center = obs.center + rng.normal(0, 0.3, (exposures, channels, 2))
        obs = obs.replace(data=data, variance=np.abs(data) + 25, mask=mask, center=center)
    if name == "bare":  # the star and the PSF must be found
        obs = obs.replace(center=None, psf=None, mask_radius=None)
    write(obs, folder)


def measure(job, folder, threads):
    """Gigabytes: the peak, the estimate, and the figure of a refusal."""
    import s4hci
    from s4hci.pipeline.memory import Job

    obs = None if job == "run" else s4hci.read(folder / "0")
    stars = [s4hci.read(folder / str(seed + 1)) for seed in range(REFERENCES * (job == "references"))]

    def work(**machine):
        if job == "run":
            with tempfile.TemporaryDirectory() as output:
                return s4hci.run(folder / "0", output, **machine)
        if job == "characterize":
            return s4hci.characterize(obs, PLACE, **machine)
        if job in ("detect", "limits", "references"):
            return (
                s4hci.limits(obs, **machine)
                if job == "limits"
                else s4hci.detect(obs, references=stars, **machine)
            )
        # S4 is slow, and its need is that of its outermost rings.
        rings = (0.4 * obs.data.shape[-1], 0.4 * obs.data.shape[-1] + 2) if job == "S4" else None
        return s4hci.detect(obs, getattr(s4hci, job)(), separations=rings, **machine)

    try:
        work(memory=0.001)
    except s4hci.InputError as refusal:
        figures = re.findall(r"([\d.]+) GB", str(refusal))[:-1]
    estimates = []

    def noting(method):
        def noted(*arguments):
            if arguments[-1] == 1:  # the question that decides on a refusal
                estimates.append(method(*arguments[:-1], threads))
            return method(*arguments)

        return noted

    Job.to_finish, Job.to_prepare = noting(Job.to_finish), noting(Job.to_prepare)
    work(threads=threads)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak / 1e9, max(estimates) / 1e9, " or ".join(figures)


def afresh(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=[n for n in INPUTS if "full" not in n])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="where to keep the inputs, for the next time")
    options, ratios = parser.parse_args(), []
    print(f"{'GB':54}{'peak':>7}{'estimate':>9}{'ratio':>7}  at once")
    for name in options.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            folder, shape = Path(options.keep or scratch) / name, INPUTS[name][1:4]
            for seed in range(1 + REFERENCES * ("references" in options.jobs)):
                if not (folder / str(seed)).exists():
                    afresh(save, name, seed, folder / str(seed))
            for job in options.jobs:
                peak, estimate, figures = afresh(measure, job, folder, options.threads)
                ratios.append(estimate / peak)
                label = f"{name}, {' x '.join(map(str, shape))}^2"
                print(f"{label:40}{job:14}{peak:7.2f}{estimate:9.2f}{ratios[-1]:7.2f}  {figures}", flush=True)
    sys.exit(int(min(ratios) < 1))


if __name__ == "__main__":
    main()
