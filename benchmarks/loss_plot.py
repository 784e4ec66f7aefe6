"""Draw the losses and the mean p_gen from a training's record, which `cbsum experiment` writes.

    pip install matplotlib
    python benchmarks/loss_plot.py RESULTS/SYSTEM/seed-1/training-KEY.json losses.png

The pointer decoder is in the first colour in both panels. Dots are the validation set's figures.
`--against RECORD NAME` adds another training's pointer decoder, in grey.
"""

import argparse
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.records import Points, read_record

Curves = dict[str, dict[str, Points]]
LOSSES = {"pointer_loss": "pointer decoder", "closed_book_loss": "closed-book decoder"}


def read_curves(record: str) -> Curves:
    """The points of each logged measure, by split."""
    try:
        curves = read_record(Path(record)).curves
    except CbsumError as error:
        raise SystemExit(str(error)) from None
    if not curves:
        raise SystemExit(f"{record} has no curves; give a training-*.json record")
    return curves


def draw(axes: Axes, curves: Curves, measure: str, name: str, color: str) -> None:
    if training := curves["training"].get(measure):
        axes.plot(training.at, training.values, color=color, label=name)
    if valid := curves["valid"].get(measure):
        axes.plot(valid.at, valid.values, "o", color=color)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the curves of a training's record.")
    parser.add_argument("record")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--against", nargs=2, metavar=("RECORD", "NAME"))
    args = parser.parse_args()
    curves = read_curves(args.record)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    losses, gate = figure.subplots(1, 2, width_ratios=(3, 2))
    for number, (measure, name) in enumerate(LOSSES.items()):
        draw(losses, curves, measure, name, f"C{number}")
    draw(gate, curves, "p_gen", "p_gen", "C0")
    if args.against:
        other, name = read_curves(args.against[0]), args.against[1]
        draw(losses, other, "pointer_loss", f"pointer decoder, {name}", "grey")
        draw(gate, other, "p_gen", "p_gen", "grey")
    losses.set(title="Loss (dots: validation)", ylabel="nats a word")
    losses.legend(frameon=False)
    gate.set(title="Mean p_gen", ylim=(0, 1))
    for axes in (losses, gate):
        axes.set(xlabel="updates", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
