"""The CPU time of every public function and command, on a small and a large input.

python benchmarks/everything.py [--small] [--only WORD...] [--profile]

Each time is also given as a ratio to one default `detect` on the same input. A command runs in a process of
its own, so its time includes the imports; a function is timed after them. Slow methods search a few rings.
"""

import argparse
import cProfile
import pstats
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import s4hci
from s4hci.io import write

# The simulator's settings, and the separations in pixels that the slow methods search.
INPUTS = {
    "small": ("p1640", {"exposures": 3, "channels": 8, "size": 61, "spots": False}, (20, 24)),
    "large": ("sphere", {"exposures": 24, "channels": 39, "size": 161}, (20, 24)),
}
COMPANION = s4hci.Companion(22, 70, 5e-5)


def cpu_seconds():
    """Of this process, and of those that it has waited for."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def command(*words):
    subprocess.run([sys.executable, "-m", "s4hci", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def jobs(size, scratch):
    """What to time, by name, in an order in which each finds the files that it needs."""
    preset, settings, rings = INPUTS[size]
    obs, star, result = (
        s4hci.simulate(preset, 0, [COMPANION], **settings),
        scratch / "star",
        scratch / "result",
    )
    write(obs, star)
    found, unlocated = s4hci.detect(obs), obs.replace(center=None)
    others = [s4hci.simulate(preset, seed, **settings) for seed in (1, 2, 3)]
    options = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    survey = ("survey", star, "-o", scratch / "survey")
    print(f"\n{size}: {preset}, {' x '.join(map(str, obs.data.shape))}\n{'':32}{'CPU s':>8}{'ratio':>8}")
    return {
        "detect": lambda: s4hci.detect(obs),
        "simulate": lambda: s4hci.simulate(preset, 0, [COMPANION], **settings),
        "write": lambda: write(obs, scratch / "copy"),
        "read": lambda: s4hci.read(star),
        "Observation": lambda: s4hci.Observation(obs.data, obs.wavelengths, obs.psf, obs.angles),
        "Observation.center": lambda: unlocated.center,
        "inject": lambda: s4hci.inject(obs, COMPANION),
        "detect, 3 references": lambda: s4hci.detect(obs, references=others),
        "detect, PCA": lambda: s4hci.detect(obs, s4hci.PCA(), ["flat"]),
        "detect, KLIP, a few rings": lambda: s4hci.detect(obs, s4hci.KLIP(), ["flat"], rings),
        "detect, LOCI, a few rings": lambda: s4hci.detect(obs, s4hci.LOCI(), ["flat"], rings),
        "detect, S4, a few rings": lambda: s4hci.detect(obs, s4hci.S4(), ["flat"], rings),
        "limits, after detect": lambda: s4hci.limits(obs, found=found),
        "characterize, after detect": lambda: s4hci.characterize(obs, COMPANION, found=found),
        "run": lambda: s4hci.run(star, result),
        "survey, one star": lambda: s4hci.survey([star], scratch / "surveyed"),
        "load": lambda: s4hci.load(result),
        "s4hci --help": lambda: command("--help"),
        "s4hci simulate": lambda: command("simulate", preset, "-o", scratch / "simulated", *options),
        "s4hci inspect": lambda: command("inspect", star, "-o", scratch / "inspected"),
        "s4hci detect": lambda: command("detect", star, "-o", scratch / "detected"),
        "s4hci run": lambda: command("run", star, "-o", scratch / "ran"),
        "s4hci survey, one star": lambda: command(*survey),
        "s4hci survey, again": lambda: command(*survey),
    } | ({"s4hci demo": lambda: command("demo", "-o", scratch / "demo")} if size == "large" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only the small input")
    parser.add_argument("--only", nargs="+", default=[""], help="only jobs whose names start so")
    parser.add_argument("--profile", action="store_true", help="show where each function's time goes")
    options = parser.parse_args()
    for name in s4hci.__all__:
        getattr(s4hci, name)
    for size in ["small"] if options.small else INPUTS:
        with tempfile.TemporaryDirectory() as scratch:
            seconds = {}
            for name, job in jobs(size, Path(scratch)).items():
                if name == "detect" or name.startswith(tuple(options.only)):
                    profile, start = cProfile.Profile(), cpu_seconds()
                    profile.runcall(job) if options.profile else job()
                    seconds[name] = cpu_seconds() - start
                    print(
                        f"{name:32}{seconds[name]:8.2f}{seconds[name] / seconds['detect']:8.2f}", flush=True
                    )
                    if options.profile:
                        pstats.Stats(profile).sort_stats("cumulative").print_stats("s4hci", 25)


if __name__ == "__main__":
    main()
