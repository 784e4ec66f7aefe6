"""Draw docs/images/scale.png from the tables of `scale.toml` and `small-study.toml`.

pip install matplotlib
python benchmarks/scale_plot.py
"""

import json
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from record import ROOT

TITLES = {"rouge1": "ROUGE-1", "repeated_3grams": "Repeated 3-grams, %"}


class Curve(NamedTuple):
    study: str
    test: str
    systems: dict[int, str]  # by update; the last one has coverage


CURVES = {
    "cbsum_small, test set": Curve(
        "small-study", "cnndm", {3600: "pg + cbdec before coverage", 4800: "pg + cbdec"}
    ),
    "cbsum_medium, validation set": Curve(
        "scale-medium",
        "valid",
        {n: f"cbdec-{n}" for n in range(1000, 6000, 1000)} | {6000: "cbdec"},
    ),
}


def draw(axes: Axes, measure: str, curve: Curve, label: str) -> None:
    """A line through the means, a dot for each seed, and a ring where coverage is on."""
    tables = json.loads((ROOT / f"benchmarks/results/{curve.study}/tables.json").read_text())
    systems = {x["name"]: x for x in tables["tests"][curve.test]}
    gains = []
    for name in curve.systems.values():
        ours, theirs = (systems[x][measure]["runs"] for x in (name, systems[name]["baseline"]))
        gains.append([a - b for a, b in zip(ours, theirs, strict=True)])
    updates, means = list(curve.systems), [sum(x) / len(x) for x in gains]
    color = axes.plot(updates, means, label=label)[0].get_color()
    axes.plot(updates, gains, ".", color=color)
    axes.plot(updates[-1], means[-1], "o", color=color, markersize=11, fillstyle="none")


def main() -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(TITLES))
    for axes, (measure, title) in zip(panels, TITLES.items(), strict=True):
        axes.axhline(0, color="0.7", linewidth=0.8)
        for label, curve in CURVES.items():
            draw(axes, measure, curve, label)
        axes.set(title=title, xlabel="updates")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("pg + cbdec less pg")
    panels[1].legend(frameon=False)
    figure.savefig(ROOT / "docs/images/scale.png", dpi=110)


if __name__ == "__main__":
    main()
