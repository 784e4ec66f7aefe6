"""Write a small corpus of made-up news: train.jsonl, valid.jsonl and test.jsonl.

    python examples/made_up_news.py FOLDER

Nothing in it is real. The stories come from templates, and the towns, firms and rivers are random
syllables. No name occurs in two splits, so a model can only get the test names right by copying.
"""

import argparse
import json
import random
from pathlib import Path

# Each kind of story: the wordings of its two main facts, and its summary.
STORIES = [
    (
        [
            "The shipping firm {a} will open a depot in {b} on {day}.",
            "A new depot in {b} is to be opened on {day} by the shipping firm {a}.",
        ],
        ["The site will employ {n} people.", "About {n} people are to be hired for the site."],
        "{a} opens a depot in {b} on {day}.\nIt brings {n} jobs.",
    ),
    (
        [
            "The river {a} burst its banks near {b} on {day} after days of rain.",
            "Streets in {b} stood under water on {day} when the river {a} rose.",
        ],
        ["Crews cleared {n} homes overnight.", "In all, {n} homes had to be cleared."],
        "The {a} flooded {b} on {day}.\nResidents left {n} homes.",
    ),
    (
        [
            "The rowing club of {a} beat its rival from {b} in the final on {day}.",
            "Rowers from {b} lost the final on {day} to the club of {a}.",
        ],
        ["The gap at the line was {n} metres.", "Judges measured a lead of {n} metres."],
        "{a} defeated {b} on {day}.\nThe crew won by {n} metres.",
    ),
    (
        [
            "The bakery chain {a} said on {day} that it has bought its rival {b}.",
            "The bakery chain {b} was sold on {day} to its larger rival {a}.",
        ],
        ["The sale includes {n} shops.", "With the deal, {n} shops change hands."],
        "{a} took over {b} on {day}.\nIt gains {n} shops.",
    ),
]
ASIDES = [
    "The council of {c} declined to comment.",
    "A similar case was reported in {c} {m} years ago.",
    "Buses to {c} ran as usual.",
    "The weather stayed mild for most of the week.",
    "More details are expected within {m} days.",
    "Local radio in {c} first carried the news.",
]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
SIZES = {"train": 3000, "valid": 100, "test": 100}


def new_name(rng: random.Random, used: set[str]) -> str:
    while True:
        name = "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3)) + "x"
        if name not in used:
            used.add(name)
            return name.capitalize()


def story(rng: random.Random, used: set[str]) -> dict[str, str]:
    events, figures, summary = rng.choice(STORIES)
    sentences = rng.sample(ASIDES, rng.randint(2, 4))
    sentences.insert(rng.randint(0, 1), rng.choice(events))
    sentences.insert(rng.randint(2, len(sentences)), rng.choice(figures))
    facts = {key: new_name(rng, used) for key in "abc"}
    facts |= {"day": rng.choice(DAYS), "n": str(rng.randint(12, 950)), "m": str(rng.randint(2, 9))}
    return {"article": " ".join(sentences).format(**facts), "summary": summary.format(**facts)}


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    rng = random.Random(1)
    used: set[str] = set()
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        records = ({"id": f"made-up-{split}-{i}", **story(rng, used)} for i in range(size))
        text = "".join(json.dumps(record) + "\n" for record in records)
        (folder / f"{split}.jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a small corpus of made-up news.")
    parser.add_argument("folder", type=Path)
    write_corpus(parser.parse_args().folder, SIZES)
