"""Speed and memory at the paper's sizes, against OpenNMT-py and the tests' plain reference.

    python benchmarks/speed.py

It needs the corpus in ../shared and about 12 GB of memory, and installs the peer into .venv-peer.
It exits with 1 if a target is missed. Run it on an otherwise idle machine.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from contest.connection import Contestant, Message
from contest.launcher import PEER_WIDTHS, Launcher, spread, updates_in_turn
from contest.workload import MANY_BATCHES, MOST_DECODED, WORDS, Pair, operations, prepare
from record import ROOT, provenance, write_result

GAMMAS = {"one decoder": 0.0, "both decoders": 2 / 3}
# Times as fast, or as small, as the narrow and the wide peer.
TARGETS = {"one decoder": (5, 12), "both decoders": (3, 8), "memory": (2, 3), "decoding": (8, 15)}

Figures = dict[str, Any]
Batches = list[list[Pair]]


def training(launcher: Launcher, batches: Batches) -> Figures:
    ours = {name: launcher.ours(gamma) for name, gamma in GAMMAS.items()}
    found = updates_in_turn(ours | launcher.peers(decodes=False), len(batches))
    words = [sum(len(summary) + 1 for _, summary in batch) for batch in batches[1:]]
    for name in (*ours, *PEER_WIDTHS):
        if [answer["words"] for answer in found[name]] != words:
            sys.exit(f"{name} did not train on the benchmark's batches")
    figures = {name: _summary(answers) for name, answers in found.items()}
    ratios = {}
    for side, peer in enumerate(PEER_WIDTHS):
        for name in ours:
            ratio = _ratio(found[peer], found[name])
            ratios[f"{name} against the {peer}"] = _at_least(ratio, TARGETS[name][side])
        ratio = figures[peer]["peak_megabytes"] / figures["both decoders"]["peak_megabytes"]
        ratios[f"memory against the {peer}"] = _at_least(ratio, TARGETS["memory"][side])
    flops = ours["one decoder"].ask(job="multiply")["flops"]
    floor = {
        name: round(statistics.median(operations(b, count) for b in batches[1:]) / flops, 3)
        for count, name in enumerate(GAMMAS, start=1)
    }
    return {
        "kernels": found["one decoder"][0]["kernels"],
        "target_words": words,
        "best_gigaflops": round(flops / 1e9),
        "floor_seconds": floor,
        "systems": figures,
        "ratios": ratios,
    }


def inside_fairseq(launcher: Launcher, batches: Batches) -> Figures:
    """fairseq deals the same pairs into other batches, so the means of many are compared."""
    contestants = {
        "both decoders": launcher.ours(2 / 3, "many"),
        "fairseq-train": launcher.fairseq_train("--criterion cbsum_xe", "many"),
    }
    found = updates_in_turn(contestants, MANY_BATCHES)
    alone, inside = (statistics.mean(x["seconds"] for x in answers) for answers in found.values())
    return {
        "systems": {name: _summary(answers) for name, answers in found.items()},
        "ratios": {"fairseq-train against both decoders": _at_most(inside / alone, 1.15)},
    }


def decoding(launcher: Launcher, batches: Batches) -> Figures:
    contestants = {"cbsum": launcher.ours(0.0, "decode"), **launcher.peers(decodes=True)}
    sweeps = {name: _sweep(contestant) for name, contestant in contestants.items()}
    best = {name: min(sweep, key=sweep.__getitem__) for name, sweep in sweeps.items()}
    rounds = [{name: _decode(contestants[name], best[name]) for name in best} for _ in range(3)]
    ratios = {
        f"decoding against the {peer}": _at_least(
            statistics.median(times[peer] / times["cbsum"] for times in rounds), target
        )
        for peer, target in zip(PEER_WIDTHS, TARGETS["decoding"], strict=True)
    }
    systems = {
        name: {"seconds": spread(times[name] for times in rounds), "batch": best[name]}
        for name in best
    }
    return {"seconds_an_article_by_batch": sweeps, "systems": systems, "ratios": ratios}


def reinforcement(launcher: Launcher, batches: Batches) -> Figures:
    """References, samples and greedy summaries all have the same length."""
    flags = f"--max-target-positions {WORDS} --criterion"
    criteria = {"cross-entropy": "cbsum_xe", "RL": "cbsum_rl"}
    loops = {name: launcher.fairseq_train(f"{flags} {c}", "even") for name, c in criteria.items()}
    found = updates_in_turn(loops, len(batches))
    share = statistics.median(x["reward_seconds"] / x["seconds"] for x in found["RL"])
    return {
        **{x: spread(a[x] for a in found["RL"]) for x in ("sample_length", "greedy_length")},
        "systems": {name: _summary(answers) for name, answers in found.items()},
        "ratios": {
            "RL against cross-entropy": _at_most(_ratio(found["RL"], found["cross-entropy"]), 4),
            "rewards against the RL update": _at_most(share, 0.05),
        },
    }


def long_sources(launcher: Launcher, batches: Batches) -> Figures:
    """Memory is what the updates add to a process that has loaded the model."""
    contestants = {"400 words": launcher.ours(2 / 3), "4,000 words": launcher.ours(2 / 3, "long")}
    found = updates_in_turn(contestants, 3)
    short, long = (found[n][-1]["megabytes"] - c.ready["megabytes"] for n, c in contestants.items())
    return {
        "systems": {name: _summary(answers) for name, answers in found.items()},
        "ratios": {
            "time of 4,000 words": _at_most(_ratio(found["4,000 words"], found["400 words"]), 12),
            "memory of 4,000 words": _at_most(long / short, 12),
        },
    }


def plain_reference(launcher: Launcher, batches: Batches) -> Figures:
    """One timed batch, since it takes the reference so long."""
    tuned, plain = launcher.ours(0.0), launcher.ours(0.0, plain=True)
    found = updates_in_turn({"one decoder": tuned}, 2)
    found["plain reference"] = [plain.ask(job="update", batch=1)]
    ratio = _at_least(_ratio(found["plain reference"], found["one decoder"]), 1)
    systems = {name: _summary(answers) for name, answers in found.items()}
    return {"systems": systems, "ratios": {"one decoder against the plain reference": ratio}}


def _sweep(contestant: Contestant) -> dict[int, float]:
    """Seconds an article at growing batch sizes, until a size of 16 or more is no gain."""
    _decode(contestant, 1)
    sweep: dict[int, float] = {}
    size = 1
    while size <= MOST_DECODED:
        sweep[size] = round(_decode(contestant, size), 4)
        if size >= 16 and sweep[size] > min(sweep.values()):
            break
        size *= 2
    return sweep


def _decode(contestant: Contestant, articles: int) -> float:
    answer = contestant.ask(job="decode", articles=articles)
    if answer["words"] != WORDS * articles:
        sys.exit(f"{articles} summaries of {WORDS} words were wanted, not {answer['words']} words")
    return float(answer["seconds"] / articles)


def _summary(answers: list[Message]) -> Figures:
    seconds = spread(answer["seconds"] for answer in answers)
    return {"seconds": seconds, "peak_megabytes": round(answers[-1]["megabytes"])}


def _ratio(slow: list[Message], fast: list[Message]) -> float:
    """The median over the rounds, within each of which the machine is much the same."""
    return float(
        statistics.median(a["seconds"] / b["seconds"] for a, b in zip(slow, fast, strict=True))
    )


def _at_least(ratio: float, target: float) -> Figures:
    return {"ratio": round(ratio, 3), "target": f">= {target}", "met": ratio >= target}


def _at_most(ratio: float, target: float) -> Figures:
    return {"ratio": round(ratio, 3), "target": f"<= {target}", "met": ratio <= target}


def _show(part: str, figures: Figures) -> None:
    print(f"\n{part}")
    for name, system in figures["systems"].items():
        seconds = "{median:8.3f} s ({least:.3f} to {most:.3f})".format(**system["seconds"])
        rest = ", ".join(f"{key} {value}" for key, value in system.items() if key != "seconds")
        print(f"  {name:<18}{seconds}, {rest}")
    for name, ratio in figures["ratios"].items():
        verdict = "met" if ratio["met"] else "MISSED"
        print(f"  {name:<42}{ratio['ratio']:8.3f}  target {ratio['target']}: {verdict}")
    for name in figures.keys() - {"systems", "ratios"}:
        print(f"  {name}: {figures[name]}")
    sys.stdout.flush()


PARTS: dict[str, Callable[[Launcher, Batches], Figures]] = {
    part.__name__: part
    for part in (training, inside_fairseq, decoding, reinforcement, long_sources, plain_reference)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="timed updates of each contestant")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, help="some parts; they get another result file"
    )
    parser.add_argument("--bf16", action="store_true", help="a trial of --cbsum-bf16 against fp32")
    args = parser.parse_args()

    parts = [
        name for name in args.only or PARTS if args.device == "cpu" or name != "plain_reference"
    ]
    peer = Path(os.environ.get("CBSUM_PEER_VENV", ROOT / ".venv-peer"))
    switches = {"cbsum_bf16": True} if args.bf16 else {}
    results = provenance() | {"device": args.device, "threads": args.threads}
    with TemporaryDirectory() as folder:
        batches = prepare(Path(folder), max(args.rounds, 2) + 1)
        launcher = Launcher(Path(folder), args.device, args.threads, peer, switches)
        for name in parts:
            with launcher.contest():
                results[name] = PARTS[name](launcher, batches)
            _show(name, results[name])
            if not args.bf16:
                write_result("-".join(["speed", args.device, *(args.only or ())]), results)
    return int(not all(x["met"] for name in parts for x in results[name]["ratios"].values()))


if __name__ == "__main__":
    sys.exit(main())
