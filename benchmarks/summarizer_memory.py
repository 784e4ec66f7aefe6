"""The memory of a process that calls `Summarizer.summarize` 10,000 times with new names.

    python benchmarks/summarizer_memory.py

It uses the tests' tiny model of subwords, beside which any growth stands out. It needs Linux, and
exits with 1 if the process grows by a megabyte after the first 1,000 calls.
"""

import gc
import json
import os
import sys
from pathlib import Path

from fairseq_cbsum import Summarizer
from record import ROOT, provenance, write_result

ARTICLE = "The river Rio{0}x burst its banks near Town{0}, said (Mayor{0})."


def memory() -> dict[str, float]:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    megabytes = round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 2)
    return {"resident_megabytes": megabytes, "python_objects": sys.getallocatedblocks()}


def main() -> int:
    summarizer = Summarizer.from_pretrained(ROOT / "tests/fixtures/export-1/model", "cpu")
    after = {}
    for call in range(1, 10_001):
        summarizer.summarize(ARTICLE.format(call), max_len=4)
        if call in (1_000, 5_000, 10_000):
            after[call] = memory()
    growth = round(after[10_000]["resident_megabytes"] - after[1_000]["resident_megabytes"], 2)
    results = {"after_calls": after, "growth_megabytes": growth, "met": growth < 1}
    print(json.dumps(results))
    write_result("summarizer_memory", {**provenance(), **results})
    return 0 if results["met"] else 1


if __name__ == "__main__":
    sys.exit(main())
