"""The time and memory that whole sentences take for 10,000 words and for 100,000.

    python benchmarks/long_document.py

One kind of document is raw CNN stories in a row. The other is dull sentences, with some news
near its end. Each is summarized in a new process, and what loading the model takes is left out.
"""

import json
import multiprocessing
import random
import resource
import time
from typing import Any

from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import read_pairs
from record import SHARED, provenance, write_result

SIZES, RUNS = (10_000, 100_000), 3
NEWS = (
    "A powerful earthquake killed at least 240 people in Peru on Monday and destroyed the city of "
    "Arequipa, officials said."
)
PHRASES = [
    ["The committee", "A clerk", "The gardener", "One visitor", "The staff", "The caretaker"],
    ["looked at", "walked past", "tidied", "talked about", "counted", "painted"],
    ["the old shelves", "some folders", "the window frames", "a row of chairs", "several boxes"],
    ["in the morning.", "as usual.", "after lunch.", "without hurry.", "once again."],
]


def documents(size: int) -> dict[str, str]:
    pairs = read_pairs([str(SHARED / "data/cnn-raw/valid.jsonl.xz")], "ignored", ReadOptions())
    stories = "\n\n".join(pair.article for pair in pairs).split(" ", size)[:size]
    rng = random.Random(1)
    dull = [" ".join(map(rng.choice, PHRASES)) for _ in range(size // 8)]
    return {"stories": " ".join(stories), "dull": " ".join([*dull[:-5], NEWS, *dull[-5:]])}


def measure(text: str) -> dict[str, Any]:
    from fairseq_cbsum import Summarizer

    summarizer = Summarizer.from_pretrained(device="cpu")
    summarizer.summarize(f"Dr. Example wrote this. {NEWS}")
    before, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    for _ in range(RUNS):
        start = time.process_time()
        summary = summarizer.summarize(text)
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "words": len(text.split()),
        "cpu_seconds": round(min(seconds), 2),
        "peak_mb": round(peak / 1024),
        "added_mb": round((peak - before) / 1024),
        "has_the_news": NEWS in summary,
    }


def main() -> None:
    results = provenance()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for size in SIZES:
            for kind, text in documents(size).items():
                results.setdefault(kind, []).append(pool.apply(measure, [text]))
    print(json.dumps(results, indent=2))
    write_result("long_document", results)


if __name__ == "__main__":
    main()
