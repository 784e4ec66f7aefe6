"""A small stock Transformer on real news, with and without `--criterion closed_book`.

    python benchmarks/stock_transformer.py WORK

It learns to write an article's first highlight from its opening, with three seeds each way. It
needs the corpus in ../shared, and about half an hour of one core. A stopped run goes on from WORK.
"""

import argparse
import json
import lzma
import math
import statistics

from record import write_result
from steps import CORPUS, Figures, output, run, start, validation_losses

OPENING, UPDATES, SEEDS = 60, 2000, (1, 2, 3)
SIZES = {"layers": 2, "embed-dim": 64, "ffn-embed-dim": 128, "attention-heads": 2}
TRAIN = (
    "fairseq-train data --arch transformer --share-all-embeddings --dropout 0 "
    + "".join(f"--encoder-{name} {n} --decoder-{name} {n} " for name, n in SIZES.items())
    + "--encoder-normalize-before --decoder-normalize-before --label-smoothing 0.1 "
    "--optimizer adam --lr 4e-3 --lr-scheduler polynomial_decay --warmup-updates 200 "
    f"--total-num-update {UPDATES} --max-update {UPDATES} --clip-norm 1 --batch-size 32 "
    "--no-epoch-checkpoints --log-format json --num-workers 0"
)
SYSTEMS = {
    "stock": "--criterion label_smoothed_cross_entropy",
    "closed_book": "--user-dir {plugin} --criterion closed_book --gamma 2/3 --closed-book-dim 64",
}
# Student's t for 95%, with the 2 degrees of freedom of three seeds.
T = 4.303


def prepare() -> None:
    """The test set is sampled with a stride, since its file starts with the CNN articles."""
    for split, stride in (("train", 1), ("valid", 1), ("test", 5)):
        with open(f"{split}.src", "w") as sources, open(f"{split}.tgt", "w") as targets:
            for path in sorted(CORPUS.glob(f"{split}*.jsonl.xz")):
                with lzma.open(path) as file:
                    for record in map(json.loads, file.readlines()[::stride]):
                        print(*record["article"].split()[:OPENING], file=sources)
                        print(*record["summary"].split("\n")[0].split()[:OPENING], file=targets)
    splits = "--trainpref train --validpref valid --testpref test --destdir data"
    run("data", f"fairseq-preprocess -s src -t tgt {splits} --joined-dictionary --nwordssrc 4000")


def one_run(system: str, seed: int) -> Figures:
    name = f"{system}-{seed}"
    training = run(name, f"{TRAIN} {SYSTEMS[system]} --seed {seed} --save-dir {name}")
    run(f"{name}-export", f"cbsum export {name}/checkpoint_last.pt {name}.pt --overwrite")
    search = "--beam 2 --max-len-b 30 --unkpen 100 --batch-size 64"
    decoding = run(f"{name}-test", f"fairseq-generate data --path {name}.pt {search}")
    nats = validation_losses(name, "nll_loss")[-1] * math.log(2)
    return {"training": training, "decoding": decoding, "validation_nll": round(nats, 4)}


def with_interval(values: list[float]) -> Figures:
    mean, margin = statistics.fmean(values), T * statistics.stdev(values) / len(values) ** 0.5
    return {"mean": round(mean, 3), "interval": [round(mean + x, 3) for x in (-margin, margin)]}


def measure() -> Figures:
    prepare()
    runs = {system: [one_run(system, seed) for seed in SEEDS] for system in SYSTEMS}
    files = (f"{x}=" + ",".join(f"{x}-{seed}-test.log" for seed in SEEDS) for x in SYSTEMS)
    compared = run("compare", f"cbsum compare test.tgt {' '.join(files)} --json")
    rouge = json.loads(output("compare"))
    values = {"validation_nll": [[x["validation_nll"] for x in found] for found in runs.values()]}
    for name in ("rouge1", "rouge2", "rougeL"):
        values[name] = [system[name]["runs"] for system in rouge["systems"]]
    # One seed gives both systems the same first weights and batches, so their runs are paired.
    over_seeds = {
        name: {
            "stock": with_interval(stock),
            "closed_book": with_interval(ours),
            "difference": with_interval([b - a for a, b in zip(stock, ours, strict=True)]),
        }
        for name, (stock, ours) in values.items()
    }
    return {"over_seeds": over_seeds, "over_articles": compared | rouge, "runs": runs}


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    results |= measure()
    print(json.dumps(results["over_seeds"], indent=2))
    write_result("stock_transformer", results)


if __name__ == "__main__":
    main()
