"""Draw docs/images/scale.png from the tables of `scale.toml`.

pip install matplotlib
python benchmarks/scale_plot.py
"""

import json

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from record import ROOT

SIZES = {"small": "cbsum_small", "medium": "cbsum_medium", "paper": "the paper's size"}
TITLES = {"rouge1": "ROUGE-1", "repeated_3grams": "Repeated 3-grams, %"}
SYSTEMS = {f"{n:,}": f"cbdec-{n}" for n in range(1000, 5001, 1000)} | {"with\ncoverage": "cbdec"}


def draw(axes: Axes, measure: str) -> None:
    """A line for each size's mean, and a dot for each of its seeds."""
    axes.axhline(0, color="0.7", linewidth=0.8)
    for number, (size, label) in enumerate(SIZES.items()):
        tables = json.loads((ROOT / f"benchmarks/results/scale-{size}/tables.json").read_text())
        systems = {x["name"]: x for x in tables["tests"]["valid"]}
        places, means = [x + (number - 1) / 10 for x in range(len(SYSTEMS))], []
        for place, name in zip(places, SYSTEMS.values(), strict=True):
            ours, theirs = systems[name][measure], systems[systems[name]["baseline"]][measure]
            seeds = [a - b for a, b in zip(ours["runs"], theirs["runs"], strict=True)]
            axes.plot([place] * len(seeds), seeds, ".", color=f"C{number}", alpha=0.5)
            means.append(ours["difference"])
        axes.plot(places, means, "-", color=f"C{number}", label=label)
    axes.set_xticks(range(len(SYSTEMS)), list(SYSTEMS))
    axes.set(title=TITLES[measure], xlabel="updates")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(TITLES))
    for axes, measure in zip(panels, TITLES, strict=True):
        draw(axes, measure)
    panels[0].set_ylabel("pg + cbdec less pg")
    panels[0].legend(frameon=False)
    figure.savefig(ROOT / "docs/images/scale.png", dpi=110)


if __name__ == "__main__":
    main()
