"""`google-t5/t5-small` in fairseq and in transformers: its scores, its summaries and its training.

    python benchmarks/real_t5.py WORK

It needs ../shared. Run nothing beside it, since it times the updates of both libraries in turns.
"""

import argparse
import itertools
import json
import math
import shlex
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer

from fairseq_cbsum.checkpoints import load
from fairseq_cbsum.nn.search import SearchSettings
from real_bart import stories
from record import SHARED, write_result
from steps import Figures, run, start

NAME, PREFIX, STORIES, UPDATES, BATCH = "google-t5/t5-small", "summarize: ", 10, 20, 8
TRAIN = (
    f"data --task cbsum_stock --arch hf_seq2seq --pretrained {NAME} --criterion closed_book "
    f"--gamma 0 --dropout 0 --batch-size {BATCH} --clip-norm 1 --cpu"
)


@torch.no_grad()
def compare() -> Figures:
    """Each library splits the raw text itself. Only its line breaks are made spaces."""
    ours, tokenizer = load(NAME), transformers.AutoTokenizer.from_pretrained(NAME)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME).eval()
    records, own_ids = stories("test", STORIES), torch.tensor(ours.vocabulary.own_ids)
    articles, summaries = ([x[side].split() for x in records] for side in ("article", "summary"))
    limits, texts = ours.positions._replace(source=511), [PREFIX + " ".join(x) for x in articles]
    differences = []
    for article, text, summary in zip(articles, texts, summaries, strict=True):
        batch = ours.vocabulary.batch([article], [summary], limits, torch.device("cpu"))
        found = ours.network(**batch["net_input"])[0].log_softmax(dim=2)
        inputs = tokenizer(
            text, text_target=" ".join(summary), truncation=True, return_tensors="pt"
        )
        expected = theirs(**inputs).logits.log_softmax(dim=2)[:, :, own_ids]
        differences.append((found - expected).abs().max().item())
    inputs = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
    ids = theirs.generate(**inputs, min_new_tokens=29, max_new_tokens=198, no_repeat_ngram_size=3)
    expected = [text.split() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]
    settings = SearchSettings(beam=1, min_len=29, max_len_b=198, no_repeat_ngram_size=3)
    found = [summary.words for summary in ours.generate(articles, settings, limits.source)]
    return {
        "stories": STORIES,
        "largest_difference_of_any_log_probability": max(differences),
        "equal_greedy_summaries": sum(map(list.__eq__, found, expected)),
        "words_in_them": sum(map(len, expected)),
    }


def plain_loop() -> Callable[[list[str], list[str]], float]:
    """An update with transformers and torch alone, from raw texts to the loss in bits."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME, dropout_rate=0.0).train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    steps = itertools.count(1)

    def update(articles: list[str], summaries: list[str]) -> float:
        texts, shape = [PREFIX + x for x in articles], {"truncation": True, "padding": True}
        inputs = tokenizer(texts, text_target=summaries, return_tensors="pt", **shape)
        inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
        optimizer.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        # fairseq's Adam adds epsilon before it corrects the bias, and torch's after.
        optimizer.param_groups[0]["eps"] = 1e-8 / math.sqrt(1 - 0.999 ** next(steps))
        optimizer.step()
        return loss.item() / math.log(2)

    return update


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def train() -> Figures:
    """Both sides get the same batches of SciTLDR, which fairseq has sorted by length."""
    corpus = shlex.quote(str(SHARED / "data/scitldr/train.jsonl.xz"))
    run("data", f"cbsum preprocess --train {corpus} --pretokenized --destdir data")
    flags = options.parse_args_and_arch(options.get_training_parser(), TRAIN.split())
    config = convert_namespace_to_omegaconf(flags)
    task = tasks.setup_task(config.task)
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    batches, update = trainer.get_train_iterator(1).next_epoch_itr(), plain_loop()
    ours, theirs = [], []
    for _, batch in zip(range(UPDATES), batches, strict=False):
        with metrics.aggregate(new_root=True) as log:
            _, seconds = timed(trainer.train_step, [batch])
        ours.append((log["loss"].avg, seconds))
        sides = batch["net_input"]["src_tokens"], batch["target"]
        texts = ([" ".join(words) for words in task._spell(ids)] for ids in sides)
        theirs.append(timed(update, *texts))
    (losses, times), (expected, plain_times) = zip(*ours, strict=True), zip(*theirs, strict=True)
    differences = [abs(x - y) for x, y in zip(losses, expected, strict=True)]
    return {
        "flags": TRAIN,
        "threads": torch.get_num_threads(),
        "losses_in_bits": [round(loss, 4) for loss in losses],
        "those_of_the_plain_loop": [round(loss, 4) for loss in expected],
        "largest_difference": max(differences),
        "seconds_an_update": round(sum(times) / UPDATES, 2),
        "seconds_of_the_plain_loop": round(sum(plain_times) / UPDATES, 2),
        "ratio": round(sum(times) / sum(plain_times), 3),
    }


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    results["software"] += f", transformers {transformers.__version__}"
    results |= {"before_training": compare(), "training": train()}
    print(json.dumps(results, indent=2))
    write_result("real_t5", results)


if __name__ == "__main__":
    main()
