"""Make the model that comes with the package, in about 80 minutes of one core.

    python benchmarks/news_model.py WORK

It adds a selector to the RL model of `real_news.py`, which is trained unless WORK has it, and
replaces the files in fairseq_cbsum/news_model. The news-card study of `studies.sh` measures it.
"""

import argparse
import dataclasses
import hashlib

import real_news
from fairseq_cbsum import TrainedModel
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, WEIGHTS
from record import write_result
from steps import run, start

SELECTOR = (
    f"fairseq-train cnndm {real_news.PLUGIN} --arch cbsum_small --finetune-from-model pointer "
    "--selector --selector-only --selector-noise 0.15 --criterion cbsum_xe --optimizer adam "
    "--lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 2340 "
    "--max-update 2340 --batch-size 32 --clip-norm 2 --num-workers 0 --no-epoch-checkpoints "
    "--save-dir selector"
)
DEFAULTS = {"splice_penalty": 5, "whole_sentences": True, "lead_bias": True}


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    real_news.prepare()
    training = [real_news.cross_entropy(), real_news.reinforce()]
    run("export", f"cbsum export {real_news.REINFORCED} pointer --overwrite")
    training.append(run("selector", SELECTOR))
    model = TrainedModel.load("selector/checkpoint_last.pt")
    model.metadata = dataclasses.replace(model.metadata, **DEFAULTS)
    model.write(NEWS_MODEL)
    digest = hashlib.sha256((NEWS_MODEL / WEIGHTS).read_bytes()).hexdigest()
    write_result("news_model", results | {"training": training, "sha256": digest})


if __name__ == "__main__":
    main()
