"""`facebook/bart-large-cnn` in fairseq and in transformers, and twenty closed-book updates of it.

    python benchmarks/real_bart.py WORK

It needs the raw CNN stories in ../shared, 10 GB of memory, 7 GB of disk and about 15 minutes of
one core. A stopped run goes on from WORK.
"""

import argparse
import itertools
import json
import lzma
import re
import statistics
from pathlib import Path

import torch
import transformers

from fairseq_cbsum.checkpoints import load
from fairseq_cbsum.config import BOS, PAD
from fairseq_cbsum.nn.search import SearchSettings
from record import SHARED, write_result
from steps import Figures, output, run, start

NAME, STORIES, UPDATES = "facebook/bart-large-cnn", 10, 20
TRAIN = (
    "fairseq-train data --user-dir {plugin} --task cbsum_stock --arch bart_large "
    "--finetune-from-model bart.pt --criterion closed_book --gamma 2/3 --label-smoothing 0.1 "
    "--max-source-positions 64 --max-target-positions 40 --batch-size 2 --optimizer adam --lr 3e-5 "
    f"--clip-norm 1 --max-update {UPDATES} --disable-validation --no-epoch-checkpoints "
    "--no-save-optimizer-state --required-batch-size-multiple 1 --log-format json --log-interval 1 "
    "--num-workers 0 --save-dir tuned"
)


def stories(file: str, count: int) -> list[dict[str, str]]:
    with lzma.open(SHARED / f"data/cnn-raw/{file}.jsonl.xz") as lines:
        return [*map(json.loads, itertools.islice(lines, count))]


@torch.no_grad()
def compare(checkpoint: str, folder: str, count: int, decode: bool) -> Figures:
    """Each library splits the raw text itself. Only its line breaks are made spaces."""
    if (record := Path(f"{Path(checkpoint).stem}-compared.json")).exists():
        return dict(json.loads(record.read_text()))
    ours, tokenizer = load(checkpoint), transformers.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    records = stories("test", count)
    articles, summaries = ([x[side].split() for x in records] for side in ("article", "summary"))

    def tokenize(texts: list[list[str]]) -> dict[str, torch.Tensor]:
        options = {"truncation": True, "max_length": 1024, "padding": True, "return_tensors": "pt"}
        return dict(tokenizer([*map(" ".join, texts)], **options))

    differences, read, scored = [], 0, 0
    for article, summary in zip(articles, summaries, strict=True):
        batch = ours.vocabulary.batch([article], [summary], ours.positions, torch.device("cpu"))
        found = ours.network(**batch["net_input"])[0].log_softmax(dim=2)
        inputs, labels = tokenize([article]), tokenize([summary])["input_ids"]
        expected = theirs(**inputs, labels=labels).logits.log_softmax(dim=2)
        differences.append((found - expected).abs().max().item())
        read, scored = read + inputs["input_ids"].numel(), scored + int((labels != PAD).sum())
    figures = {"stories": count, "subwords_read": read, "subwords_scored": scored}
    figures["largest_difference_of_any_log_probability"] = max(differences)
    if decode:
        # The model's own settings, but for the beam. Its lengths count two control symbols.
        ids = theirs.generate(**tokenize(articles), num_beams=1, forced_bos_token_id=BOS)
        expected = [x.split() for x in tokenizer.batch_decode(ids, skip_special_tokens=True)]
        settings = SearchSettings(beam=1, min_len=54, max_len_b=139, no_repeat_ngram_size=3)
        found = [x.words for x in ours.generate(articles, settings, ours.positions.source)]
        figures["equal_greedy_summaries"] = sum(map(list.__eq__, found, expected))
        figures["words_in_them"] = sum(map(len, expected))
    record.write_text(json.dumps(figures))
    return figures


def fine_tune() -> Figures:
    """No pair is seen twice, so each update's loss is that of new text."""
    pairs = stories("train-04", 2 * UPDATES + 2)
    for name, some in (("train", pairs[2:]), ("valid", pairs[:2])):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in some))
    splits = "--train train.jsonl --valid valid.jsonl"
    data = run("data", f"cbsum preprocess {splits} --pretokenized --destdir data")
    training = run("train", TRAIN)
    steps = [*map(json.loads, re.findall(r"train_inner \| (.*)", output("train")))]
    losses = [float(step["closed_book_loss"]) for step in steps]
    means = {"first_five": statistics.fmean(losses[:5]), "last_five": statistics.fmean(losses[-5:])}
    bits = {name: round(mean, 3) for name, mean in means.items()} | {"each_update": losses}
    return {"data": data, "training": training, "closed_book_loss_in_bits": bits}


def main() -> None:
    _, results = start(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    results["software"] += f", transformers {transformers.__version__}"
    results["import"] = run("import", f"cbsum import-bart {NAME} bart.pt")
    results["imported"] = compare("bart.pt", NAME, STORIES, decode=True)
    results |= fine_tune()
    results["export"] = run("export", "cbsum export tuned back --transformers")
    results["written_back"] = compare("tuned/checkpoint_last.pt", "back", 2, decode=False)
    print(json.dumps(results, indent=2))
    write_result("real_bart", results)


if __name__ == "__main__":
    main()
