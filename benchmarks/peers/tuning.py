"""A coordinate search for a peer's settings, by the rule that later scores it."""

import math
import os
from functools import partial

import numpy as np
from methods import PEERS
from scoring import geometric_mean

# These two cost no further subtraction: every run tries them all.
WIDTHS = (0.2, 0.27, 0.35, 0.45, 0.6)  # the matched filter's sigma, in lambda/D
MODES = (2, 4, 7, 10, 14, 19, 25, 32, 40, 50, 65, 85, 110, 150)
GAIN = 1.01  # a step must win by this much, so that noise does not lead to slower settings


def cpu_seconds():
    """Of this process and its finished children, in which pyKLIP does its work."""
    return sum(os.times()[:4])


def ladders(peer, obs):
    """For each setting, its first value and the values that it can take, in order."""
    exposures, channels = obs.data.shape[:2]
    turns = np.ptp(obs.rotations) > 0
    own = {
        "pyKLIP": {
            "movement": (0.75, (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3)),
            "annuli": (3, (1, 2, 3, 5, 7, 10, 14)),
            "subsections": (1, (1, 2, 4, 6)),
            "reach": (0.9, (0.83, 0.9, 1, 1.2)),
        },
        "VIP annular": {
            "sdi": (2 if turns else 6, (1, 2, 3, 4, 6, 8, 11, 15, 20, 26)),
            "adi": (2, (0, 1, 2, 3, 5, 7)) if turns else (0, (0,)),
            "delta_sep": (0.2, (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)),
            "delta_rot": (0.2, (0.05, 0.2, 0.35, 0.5, 0.75) if turns else (0.2,)),
            "annulus": (6, (2, 3, 4, 6, 9, 13)),
            "padding": (6, (0, 6, 12, 20)),
            "tilt": (2, (-4, -2, 0, 2, 4, 6, 9)),
            "segments": (2, (1, 2, 4, 6, 9, 14)),
        },
        "VIP full-frame": {"components": (14, MODES)},
    }
    return own[peer] | {
        "highpass": (0, (0, 4, 2, 1.3, 0.8, 0.5)),
        "exposures": (exposures if turns else 2, _counts(exposures)),
        "channels": (math.ceil(channels / (3 if channels > 35 else 2)), _counts(channels)),
    }


def tune(peer, trial, seconds, start=None):
    """Step each setting along its ladder while the score rises, until none moves or the time is spent."""
    steps = ladders(peer, trial.empty)
    here = {name: start[name] if start else first for name, (first, _) in steps.items()}
    scores, deadline = {}, cpu_seconds() + seconds

    def score(settings):
        key = tuple(settings.values())
        if key not in scores:
            if scores and cpu_seconds() > deadline:
                raise TimeoutError
            scores[key] = _best_map(peer, trial, settings)
        return scores[key][0]

    before, converged = None, True
    try:
        while here != before:
            before = here
            for name, (_, ladder) in steps.items():
                at = ladder.index(here[name])
                for onward in (ladder[:at][::-1], ladder[at + 1 :]):
                    for value in onward:
                        if GAIN * score(here) >= score(here | {name: value}):
                            break
                        here = here | {name: value}
                    if here[name] != ladder[at]:
                        break
    except TimeoutError:
        converged = False
    snr, free = scores[tuple(here.values())]
    return {"settings": here | free, "snr": round(snr, 2), "tried": len(scores), "converged": converged}


def _best_map(peer, trial, settings):
    """The best score among one run's maps, and the mode count and width that give it."""
    free = {"widths": WIDTHS}
    if peer == "pyKLIP":
        free["modes"] = [k for k in MODES if k < settings["exposures"] * settings["channels"]]
    try:
        scores = geometric_mean(trial.snr(partial(PEERS[peer], **settings, **free)).clip(0.01))
    except (RuntimeError, ValueError) as error:  # such as too few references
        print(f"  {peer} refuses {settings}: {error}")
        return 0.0, {}
    mode, width = np.unravel_index(np.nanargmax(scores), scores.shape)
    chosen = {name: [values[width if name == "widths" else mode]] for name, values in free.items()}
    return float(scores[mode, width]), chosen


def _counts(total):
    """How many are left after averaging in groups."""
    return sorted({math.ceil(total / group) for group in (1, 1.5, 2, 3, 4, 6)})
