"""What reinforcement learning adds to `cbsum_small` on CNN/Daily Mail.

    python benchmarks/real_news.py WORK [--only STEP]

It needs the corpus in ../shared, and about two hours of one core. Data, checkpoints and
logs go to the folder WORK, and a stopped run goes on from there. Once `converged` has run,
other steps can run side by side.
"""

import argparse
import json

from record import write_result
from steps import Figures, output, run, start, validation_losses

PLUGIN = "--user-dir {plugin} --task cbsum"
RECIPE = "cbsum train cnndm --recipe small --updates 3600 1200 {} --coverage-weight 0.33"
CONVERGED, REINFORCED = "base/coverage/checkpoint_last.pt", "base/rl/checkpoint_best.pt"
GO_ON = (
    f"fairseq-train cnndm {PLUGIN} --arch cbsum_small --max-target-positions 105 --coverage "
    f"--finetune-from-model {CONVERGED} --optimizer adam --clip-norm 2 --batch-size 32 "
    "--coverage-weight 0.33 --lr-scheduler polynomial_decay "
    "--no-epoch-checkpoints --log-format json --num-workers 0"
)
# As many as take at least the time of the RL stage.
MORE_UPDATES = 3500
PAPER_DECODING = "--beam 4 --min-len 35 --max-len-b 120 --batch-size 32 --num-workers 0"
VALID = "{corpus}/valid.jsonl.xz"


def prepare() -> None:
    splits = "--train {corpus}/train-*.jsonl.xz --test {corpus}/test.jsonl.xz --valid " + VALID
    run(
        "cnndm", f"cbsum preprocess --pretokenized --lowercase {splits} --destdir cnndm --overwrite"
    )


def decode(name: str, checkpoint: str, more: str = "") -> Figures:
    flags = f"--gen-subset valid --path {checkpoint} {PAPER_DECODING}{more}"
    done = run(f"{name}-valid", f"fairseq-generate cnndm {PLUGIN} {flags}")
    lines = output(f"{name}-valid").splitlines()
    lengths = [len(line.split("\t")[2].split()) for line in lines if line.startswith("D-")]
    return done | {"words": round(sum(lengths) / len(lengths), 1)}


def cross_entropy() -> Figures:
    done = run("converged", RECIPE.format("1 --no-rl") + " --save-dir base")
    stages = {stage: validation_losses(f"base/{stage}/train") for stage in ("xe", "coverage")}
    return done | {"validation_losses": stages}


def converged() -> Figures:
    return {"training": cross_entropy(), "decoding": decode("converged", CONVERGED)}


def reinforce() -> Figures:
    cross_entropy()
    flags = "--rl-args='--save-interval-updates 400' --save-dir base"
    done = run("reinforced", f"{RECIPE.format(400)} {flags}")
    return done | {"validation_rewards": validation_losses("base/rl/train", "greedy_reward")}


def reinforced() -> Figures:
    return {"training": reinforce(), "decoding": decode("reinforced", REINFORCED)}


def more_cross_entropy() -> Figures:
    cross_entropy()
    updates = f"--warmup-updates 50 --total-num-update {MORE_UPDATES} --max-update {MORE_UPDATES}"
    flags = f"--criterion cbsum_xe --lr 1e-3 {updates} --seed 2 --save-dir more"
    return {
        "training": run("more", f"{GO_ON} {flags}")
        | {"validation_losses": validation_losses("more")},
        "decoding": decode("more", "more/checkpoint_last.pt"),
    }


def longer() -> Figures:
    """How much of RL's gain cross-entropy gets from summaries of the same length."""
    more_cross_entropy()
    return {"decoding": decode("longer", "more/checkpoint_last.pt", " --min-len 65")}


def papers_estimator() -> Figures:
    """One plain sample against the greedy summary, and lambda 0.9984."""
    cross_entropy()
    updates = "--warmup-updates 20 --total-num-update 400 --max-update 400"
    flags = f"--criterion cbsum_rl --lr 1e-4 {updates} --disable-validation --save-dir plain"
    training = run("plain", f"{GO_ON} {flags}")
    return {"training": training, "decoding": decode("plain", "plain/checkpoint_last.pt")}


def comparison() -> Figures:
    run("lead", f"cbsum baseline lead {VALID}")
    names = ("more", "converged", "reinforced", "longer", "plain")
    systems = " ".join(f"{name}={name}-valid.log" for name in names)
    commands = {
        "rouge": f"compare {VALID}",
        "repetition": "analyze repetition",
        "abstraction": f"analyze abstraction --articles {VALID}",
    }
    return {
        name: run(name, f"cbsum {words} {systems} lead=lead.log --json") | json.loads(output(name))
        for name, words in commands.items()
    }


_IN_ORDER = (converged, reinforced, more_cross_entropy, longer, papers_estimator, comparison)
STEPS = {step.__name__: step for step in _IN_ORDER}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=STEPS, help="run this step, and write no result file")
    args, results = start(parser)
    prepare()
    results |= {name: step() for name, step in STEPS.items() if args.only in (None, name)}
    print(json.dumps(results, indent=2))
    if not args.only:
        write_result("real_news", results)


if __name__ == "__main__":
    main()
