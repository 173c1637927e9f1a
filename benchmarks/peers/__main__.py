"""The default detector against tuned pyKLIP and VIP. See docs/validation.md."""

import json
import multiprocessing
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import tuning
import typer
from depth import Sky
from methods import PEERS, default_detector
from scoring import SETUPS, Trial, calibrate, geometric_mean
from threadpoolctl import threadpool_limits

import s4hci

TUNED = Path(__file__).with_name("tuned.json")
TUNING_SEED = 1
SCORING_SEEDS = (2, 3)

app = typer.Typer(help=__doc__, add_completion=False)
Setups = Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(SETUPS)}; by default all.")]


@app.command()
def tune(
    setups: Setups = None,
    peer: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(PEERS)}.")] = None,
    seconds: Annotated[float, typer.Option(help="CPU time for each peer on each set-up.")] = 600,
):
    """Tune the peers, going on from tuned.json. Delete that file to start afresh."""
    stored = json.loads(TUNED.read_text()) if TUNED.exists() else {"format": 1, "setups": {}}
    for setup in _chosen(setups, SETUPS):
        if setup not in stored["setups"]:
            stored["setups"][setup] = {"contrasts": calibrate(setup, TUNING_SEED, default_detector)}
        entry = stored["setups"][setup]
        trial = Trial.simulate(setup, TUNING_SEED, entry["contrasts"])
        for name in _chosen(peer, PEERS):
            entry[name] = tuning.tune(name, trial, seconds, entry.get(name, {}).get("settings"))
            print(setup, name, entry[name], flush=True)
            TUNED.write_text(json.dumps(stored, indent=2) + "\n")


@app.command()
def compare(setups: Setups = None):
    """Score every method on stars that the tuning did not see, and time one map on one core."""
    stored, ratios = json.loads(TUNED.read_text())["setups"], []
    for setup in _chosen(setups, stored):
        entry = stored[setup]
        methods = {"s4hci": default_detector} | {
            name: partial(peer, **entry[name]["settings"]) for name, peer in PEERS.items()
        }
        trials = [Trial.simulate(setup, seed, entry["contrasts"], groups=2) for seed in SCORING_SEEDS]
        print(f"{setup}: S/N at {trials[0].separations} px; by seed; in all; CPU seconds")
        results = []
        for name, method in methods.items():
            snr, seconds = _measure(method, trials)
            results.append((geometric_mean(snr, None), seconds))
            parts = (geometric_mean(snr, 0), geometric_mean(snr, 1), results[-1])
            print(f"  {name:15}", " | ".join(" ".join(f"{v:5.2f}" for v in part) for part in parts))
        (snr, seconds), peers = results[0], np.array(results[1:])
        ratios.append([snr / peers[:, 0], peers[:, 1] / seconds])
        _print_ratios(ratios[-1])
    print("Geometric mean")
    _print_ratios(geometric_mean(ratios, 0))


@app.command()
def depth(
    folder: Path,
    separations: tuple[float, float],
    keywords: Annotated[str, typer.Argument(help="Of `s4hci.read`, as JSON; with the diameter.")] = "{}",
    batches: Annotated[int, typer.Option(help="Of four companions, for each sense of rotation.")] = 8,
    seed: int = 0,
):
    """The contrast that s4hci and tuned pyKLIP find half of the time in a real sequence of one channel."""
    sky = Sky(s4hci.read(folder, **json.loads(keywords)), separations, batches, seed)
    peer = sky.tuned()
    ours, theirs = sky.depth(sky.ours), sky.depth(peer)
    print(f"{folder.name}: s4hci {ours:.2f}, pyKLIP {theirs:.2f} {peer.keywords}; ratio {theirs / ours:.2f}")


def _measure(method, trials):
    """S/N (seed, separation), and the mean CPU time of a map of the empty star."""
    method(trials[0].empty)  # imports and caches are not part of a map's cost
    snr, seconds = [], []
    for trial in trials:
        start = tuning.cpu_seconds()
        null = method(trial.empty)
        seconds.append(tuning.cpu_seconds() - start)
        snr.append(trial.snr(method, null).ravel())
    return np.array(snr), np.mean(seconds)


def _print_ratios(ratios):
    for name, snr, speed in zip(PEERS, *ratios, strict=True):
        print(f"  s4hci over {name:15} S/N {snr:5.2f}   speed {speed:5.2f}", flush=True)


def _chosen(names, known):
    if unknown := set(names or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is unknown; give any of {', '.join(known)}.")
    return names or list(known)


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # so that pyKLIP's worker is limited, and timed, as our child
    with threadpool_limits(1):
        app()
