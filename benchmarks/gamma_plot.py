"""Draw docs/images/gamma.png from the tables of `small-ablations.toml` and the paper's figures.

    pip install matplotlib
    python benchmarks/gamma_plot.py

The two scales are far apart, so each curve shows its difference from its own run with gamma 0.
"""

import json
from fractions import Fraction
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from record import ROOT

GAMMAS = ("0", "1/2", "2/3", "5/6", "10/11")
TITLES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2"}
PUBLISHED = {
    "rouge1": (37.73, 38.09, 38.87, 38.21, 37.99),
    "rouge2": (16.52, 16.71, 16.93, 16.69, 16.39),
}


def read_sweep() -> list[dict[str, Any]]:
    """The systems with a gamma above 0, in the order of ``GAMMAS``."""
    path = ROOT / "benchmarks/results/small-ablations/tables.json"
    systems = {x["name"]: x for x in json.loads(path.read_text())["tests"]["valid"]}
    names = [f"gamma {gamma.replace('/', '-')}" for gamma in GAMMAS[1:]]
    if missing := [name for name in names if "baseline" not in systems.get(name, {})]:
        raise SystemExit(f"{path} does not compare {missing[0]} with pg; run their jobs first")
    return [systems[name] for name in names]


def draw(axes: Axes, measure: str, sweep: list[dict[str, Any]]) -> None:
    places = [float(Fraction(gamma)) for gamma in GAMMAS]
    scores, published = [system[measure] for system in sweep], PUBLISHED[measure]
    axes.axhline(0, color="0.7", linewidth=0.8)
    axes.plot(places, [x - published[0] for x in published], "s--", color="0.4", label="published")
    ours = [0, *(x["difference"] for x in scores)]
    axes.plot(places, ours, "o-", color="C0", label="cbsum_small, 95% interval")
    lows, highs = zip(*(x["difference_interval"] for x in scores), strict=True)
    axes.vlines(places[1:], lows, highs, color="C0")
    axes.set_xticks(places, GAMMAS, rotation=45)
    axes.set(title=f"Validation {TITLES[measure]}", xlabel="gamma")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    figure, sweep = Figure(figsize=(9, 3.4), layout="constrained"), read_sweep()
    panels = figure.subplots(1, len(TITLES), sharey=True)
    for axes, measure in zip(panels, TITLES, strict=True):
        draw(axes, measure, sweep)
    panels[0].set_ylabel("difference from gamma 0")
    panels[0].legend(frameon=False)
    figure.savefig(ROOT / "docs/images/gamma.png", dpi=110)


if __name__ == "__main__":
    main()
