"""`--criterion closed_book_rl` on a tiny stock Transformer and LSTM, against more cross-entropy.

    python benchmarks/stock_rl.py WORK

The task is the made-up news in subwords, which can be learnt in full. RL starts from a model that
has learnt part of it. It needs a few minutes of one core. A stopped run goes on from WORK.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from fairseq_cbsum.checkpoints.checkpoint import load_safely
from record import ROOT, write_result
from steps import Figures, output, run, start

sys.path.append(str(ROOT / "examples"))
from made_up_news import write_corpus

_SIZES = {"layers": 1, "embed-dim": 48, "ffn-embed-dim": 96, "attention-heads": 4}
MODELS = {
    "transformer": "--arch transformer --share-all-embeddings "
    + " ".join(f"--encoder-{name} {n} --decoder-{name} {n}" for name, n in _SIZES.items()),
    "lstm": "--arch lstm --encoder-bidirectional --encoder-embed-dim 32 --encoder-hidden-size 32 "
    "--decoder-embed-dim 32 --decoder-hidden-size 64 --decoder-out-embed-dim 64",
}
TRAIN = (
    "fairseq-train data --user-dir {plugin} --task cbsum_stock --closed-book-dim 32 --dropout 0 "
    "--optimizer adam --clip-norm 2 --batch-size 16 --eval-rouge --validate-interval 99 "
    "--save-interval 99 --no-epoch-checkpoints --log-format json --num-workers 0"
)
# With the Transformer's first stage, the LSTM scores only 20, too little for RL to build on.
FIRST = {"transformer": "--lr 5e-3 --max-update 150", "lstm": "--lr 2e-2 --max-update 300"}
FURTHER = "--lr 1e-3 --max-update 100"
CRITERIA = {
    "rl": "closed_book_rl --rl-lambda 0.98 --rl-length greedy --rl-samples 4 --rl-baseline samples "
    "--rl-top-k 8 --rl-temperature 0.35",
    "lambda_0": "closed_book_rl --rl-lambda 0",
    "cross_entropy": "closed_book",
}


def train(name: str, flags: str) -> Figures:
    """The score is that of the last update, so nothing is chosen by it."""
    record = run(name, f"{TRAIN} {flags} --save-dir {name}")
    return record | {"rougeL": float(re.findall(r'"valid_rougeL": "([^"]+)"', output(name))[-1])}


def largest_difference(first: str, second: str) -> float:
    """Over the weights of both decoders. fairseq never fills ``_float_tensor``."""
    one, other = (load_safely(f"{name}/checkpoint_last.pt") for name in (first, second))
    return max(
        (weight - other[part][name]).abs().max().item()
        for part in ("model", "criterion")
        for name, weight in one[part].items()
        if not name.endswith("_float_tensor")
    )


def measure(family: str) -> Figures:
    model = MODELS[family]
    runs = {"start": train(family, f"{model} --criterion closed_book --gamma 2/3 {FIRST[family]}")}
    further = f"{model} --finetune-from-model {family}/checkpoint_last.pt {FURTHER}"
    for name, criterion in CRITERIA.items():
        runs[name] = train(f"{family}-{name}", f"{further} --criterion {criterion}")
    difference = largest_difference(f"{family}-lambda_0", f"{family}-cross_entropy")
    return {"runs": runs, "largest_difference_of_a_weight_at_lambda_0": difference}


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    write_corpus(Path(), {"train": 4000, "valid": 300})
    splits = "--train train.jsonl --valid valid.jsonl"
    results["data"] = run("data", f"cbsum preprocess {splits} --bpe 400 --destdir data")
    results |= {family: measure(family) for family in MODELS}
    print(json.dumps(results, indent=2))
    write_result("stock_rl", results)


if __name__ == "__main__":
    main()
