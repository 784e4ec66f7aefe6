"""Real CNN/Daily Mail batches, in the form that each contestant reads."""

import itertools
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from fairseq_cbsum.io.jsonl import parse_records
from fairseq_cbsum.io.lines import read_lines
from record import SHARED

BATCH, SOURCE, TARGET, VOCABULARY = 16, 400, 100, 50_000
# Decoding writes this many words. The RL update is compared with cross-entropy at this length.
WORDS = 60
MOST_DECODED = 128
MANY_BATCHES = 21

Pair = tuple[list[str], list[str]]


def prepare(folder: Path, batches: int) -> list[list[Pair]]:
    """Write all inputs into ``folder``, and return the batches: the corpus's first full-length
    articles, in its order."""
    files = sorted((SHARED / "data/cnndm").glob("train*.jsonl*"))
    if not files:
        sys.exit(f"the benchmark needs the corpus in {SHARED / 'data/cnndm'}")
    records = (record for path in files for record in parse_records(path, read_lines(path)))
    counts: Counter[str] = Counter()
    pairs: list[Pair] = []
    for record in itertools.islice(records, 4000):
        article, summary = (record.fields[name].split() for name in ("article", "summary"))
        counts.update(article + summary)
        if len(article) >= SOURCE:
            # One word is left for the end symbol.
            pairs.append((article[:SOURCE], summary[: TARGET - 1]))
    # The words outside the vocabulary follow it in the dictionary, so they can be copied.
    (folder / "dictionary.txt").write_text("".join(f"{w} {n}\n" for w, n in counts.most_common()))
    chosen = pairs[: batches * BATCH]
    _write(folder, "train", chosen)
    _write(folder, "even", [pair for pair in pairs if len(pair[1]) >= WORDS][: len(chosen)])
    _write(folder, "many", pairs[: MANY_BATCHES * BATCH])
    _write(folder, "decode", pairs[:MOST_DECODED])
    tenfold = [
        ([word for article, _ in pairs[10 * i : 10 * i + 10] for word in article], summary)
        for i, (_, summary) in enumerate(chosen)
    ]
    _write(folder, "long", tenfold)
    return [chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)]


def _write(folder: Path, name: str, pairs: list[Pair]) -> None:
    (folder / f"{name}.json").write_text(json.dumps(pairs))
    records = ({"article": " ".join(a), "summary": " ".join(s)} for a, s in pairs)
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    command = (
        f"preprocess --train {name}.jsonl --pretokenized --vocab dictionary.txt --destdir {name}"
    )
    cbsum = [sys.executable, "-m", "fairseq_cbsum"]
    subprocess.run([*cbsum, *command.split()], cwd=folder, check=True, capture_output=True)


def operations(batch: list[Pair], decoders: int) -> float:
    """Floating-point operations in an update's matrix products, at the paper's sizes.

    The backward pass takes twice the forward pass. The tanh, exp and optimizer are left out.
    """
    source = sum(len(article) for article, _ in batch)
    target = sum(len(summary) + 1 for _, summary in batch)
    lstm, vocabulary = (128 + 256) * 4 * 256, 256 * VOCABULARY
    encoder = 2 * lstm + 512 * 512
    attention = 512 * 512 + SOURCE * 2 * 512
    pointer = 640 * 128 + lstm + attention + 768 * 256 + vocabulary
    return 3 * 2 * (source * encoder + target * (pointer + (decoders - 1) * (lstm + vocabulary)))
