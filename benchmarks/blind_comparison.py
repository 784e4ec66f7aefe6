"""A blind comparison of the package's model with lead-3, on real documents and raw CNN stories.

    python benchmarks/blind_comparison.py make WORK
    python benchmarks/blind_comparison.py tally WORK --reader "who answered"

`make` writes a sheet of 50 pairs for each of the model's modes to WORK/sheets, and the key to
WORK/key.json. A reader who sees only the sheets answers each in a file, as the sheet says.
"""

import argparse
import csv
import json
import random
import re
from pathlib import Path
from typing import Any

from fairseq_cbsum import TrainedModel
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair, read_pairs
from fairseq_cbsum.summarize import Options
from fairseq_cbsum.summarize.summarizer import summarize_texts
from fairseq_cbsum.text.prose import read_sentences
from record import SHARED, provenance, write_result

DOCUMENTS, STORIES = SHARED / "data/documents", SHARED / "data/cnn-raw/valid.jsonl.xz"
# The stories before this one were in view, or were used for tuning, while the rules were written.
FIRST_STORY, STORIES_DRAWN, WORDS_SHOWN = 600, 25, 700
# So were those of the draws before this one. Raise it after a reading has led to new rules.
DRAW = 9
MODES: dict[str, dict[str, Any]] = {
    "whole-sentences": {"whole_sentences": True},
    "pointer": {"guided": True},
}
ANSWER = re.compile(r"(\d+) +(AB|A|B|-) +(AB|A|B|-) +([AB=])")
INSTRUCTIONS = """\
# Which summary would you ship?

Each of these texts has two summaries, A and B, in random order. Only the start of a long text is
shown here. The whole is in the file that is named with it.

Write one line for each text to `{name}.answers`: its number and three answers, parted by spaces.

1. Which summaries are **usable**: A, B, AB or - for neither. A usable summary can be understood by
   itself, says what the text is mainly about, and has no markup, byline or other boilerplate.
2. Which are **unfaithful**: A, B, AB or -. An unfaithful summary says something that the text does
   not, as by giving one person's words or deeds to another.
3. Which you **prefer** as a summary of the whole text: A, B or = for neither.

For example: `7 AB - B`.
"""


def document_names() -> list[str]:
    with open(DOCUMENTS / "POINTS.tsv", encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [name for name, *_ in rows]


def read_texts() -> dict[str, list[Pair]]:
    def read(path: Path) -> list[Pair]:
        return list(read_pairs([str(path)], "ignored", ReadOptions()))

    documents = [pair for name in document_names() for pair in read(DOCUMENTS / name)]
    unseen = read(STORIES)[FIRST_STORY:]
    for seed in range(1, DRAW + 1):
        stories = random.Random(seed).sample(unseen, STORIES_DRAWN)
        unseen = [x for x in unseen if x not in stories]
    return {"documents": documents, "stories": stories}


def lead_3(pair: Pair) -> str:
    """The first three sentences of the running text, so without a title, byline or dateline."""
    sentences = read_sentences(pair.paragraphs or pair.article)
    return " ".join([x.text for x in sentences if x.is_prose][:3])


def make(work: Path, modes: list[str]) -> None:
    texts = [(kind, pair) for kind, pairs in read_texts().items() for pair in pairs]
    sheets, model, key = work / "sheets", TrainedModel.load(), {}
    (sheets / "texts").mkdir(parents=True)
    for name in modes:
        page, key[name] = [INSTRUCTIONS.format(name=name)], []
        order = random.SystemRandom().sample(texts, len(texts))
        for number, (kind, pair) in enumerate(order, 1):
            file, ours = f"texts/{name}-{number}.txt", random.SystemRandom().choice("AB")
            (sheets / file).write_text(pair.article, encoding="utf-8")
            lead = lead_3(pair)
            text = pair.paragraphs or pair.article
            own = next(summarize_texts(model, [text], Options(**MODES[name]))).text
            a, b = (own, lead) if ours == "A" else (lead, own)
            start = "".join(re.findall(r"\S+\s*", pair.article)[:WORDS_SHOWN]).strip()
            size = f"{len(pair.article.split()):,} words, in {file}"
            page.append(f"## {number} ({size})\n\n{start}\n\n**A:** {a}\n\n**B:** {b}\n")
            key[name].append({"kind": kind, "id": pair.id, "ours": ours})
        (sheets / f"{name}.md").write_text("\n".join(page), encoding="utf-8")
    (work / "key.json").write_text(json.dumps(provenance() | {"sheets": key}))


def tally(entries: list[dict[str, str]], file: Path) -> dict[str, Any]:
    lines = [ANSWER.fullmatch(line.strip()) for line in file.read_text().splitlines() if line]
    answers = {int(line[1]): line.groups()[1:] for line in lines if line}
    if sorted(answers) != [*range(1, len(entries) + 1)] or len(lines) != len(answers):
        raise SystemExit(f"{file} needs one line such as `7 AB - B` for each of its texts")
    counts: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        labels = dict(zip(("usable", "unfaithful", "preferred"), answers[number], strict=True))
        letters = {"ours": entry["ours"], "lead-3": "AB".replace(entry["ours"], "")}
        for kind in ("all", entry["kind"]):
            for system, letter in letters.items():
                own = counts.setdefault(kind, {}).setdefault(system, {"texts": 0})
                own["texts"] += 1
                for label, answer in labels.items():
                    own[label] = own.get(label, 0) + (letter in answer)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=("make", "tally"))
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--reader", default="model-labelled", help="who answered, for the record")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    args = parser.parse_args()
    if args.action == "make":
        return make(args.work, args.modes)
    results = json.loads((args.work / "key.json").read_text()) | {"reader": args.reader}
    results["command"] = "python benchmarks/blind_comparison.py make WORK"
    for name, entries in results.pop("sheets").items():
        results[name] = tally(entries, args.work / f"sheets/{name}.answers")
    print(json.dumps(results, indent=2))
    return write_result("blind_comparison", results)


if __name__ == "__main__":
    main()
