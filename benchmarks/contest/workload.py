"""Real CNN/Daily Mail batches, in the form that each contestant reads."""

import itertools
import json
import lzma
from pathlib import Path

from workspace import CORPUS, Workspace

BATCH, SOURCE, TARGET, VOCABULARY = 16, 400, 100, 50_000
# Decoding writes this many words.
WORDS = 60

Pair = tuple[list[str], list[str]]


def first_pairs(count: int) -> list[Pair]:
    """The corpus's first articles of full length, truncated as in the paper."""
    with lzma.open(CORPUS / "train-00.jsonl.xz") as lines:
        pairs = ((x["article"].split(), x["summary"].split()) for x in map(json.loads, lines))
        # One word is left for the end symbol.
        full = ((a[:SOURCE], s[: TARGET - 1]) for a, s in pairs if len(a) >= SOURCE)
        return list(itertools.islice(full, count))


def sorted_batches(count: int) -> list[Pair]:
    """Batches with hardly any padding, evenly spread over the lengths of 2,000 summaries."""
    pairs = sorted(first_pairs(2000), key=lambda pair: len(pair[1]))
    starts = [int((index + 0.5) * len(pairs) / count) for index in range(count)]
    # The first batch is not timed, so it is one of middling length.
    starts.insert(0, starts.pop(count // 2))
    return [pair for start in starts for pair in pairs[start : start + BATCH]]


def write(work: Workspace, name: str, pairs: list[Pair]) -> Path:
    """A data folder with the trained model's words. The pairs lie beside it as JSON Lines."""
    records = ({"article": " ".join(a), "summary": " ".join(s)} for a, s in pairs)
    (work.folder / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    with lzma.open(CORPUS / "valid.jsonl.xz") as lines:
        (work.folder / "held-out.jsonl").write_bytes(next(lines))
    flags = f"--pretokenized --vocab {work.data()} --destdir {name} --overwrite"
    work.run(f"fairseq_cbsum preprocess --train {name}.jsonl --valid held-out.jsonl {flags}")
    return work.folder / name
