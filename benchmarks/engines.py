"""The shipped model beside T5-small in CTranslate2, with 8-bit weights.

    pip install ctranslate2 transformers
    python benchmarks/engines.py

Both go from raw CNN validation stories to text, with a beam of 4 and trigram blocking. The models
differ, so their ROUGE and their summaries' lengths stand beside the times.
"""

import argparse
import itertools
import json
import lzma
import statistics
import time
from collections.abc import Callable

import ctranslate2
import torch
from transformers import AutoTokenizer

from contest.turns import Figures, in_turn, times_as_fast
from fairseq_cbsum import Summarizer
from fairseq_cbsum.metrics import Rouge
from record import SHARED, provenance, write_result
from workspace import Workspace

T5, BATCH, ROUNDS = "google-t5/t5-small", 32, 3
Summarize = Callable[[list[str]], list[str]]


def t5(work: Workspace, words: int) -> Summarize:
    """With the lengths that its authors give for summaries. It reads as many ``words`` as ours."""
    if not (folder := work.folder / "t5-small-int8").exists():
        ctranslate2.converters.TransformersConverter(T5).convert(str(folder), quantization="int8")
    translator = ctranslate2.Translator(str(folder), intra_threads=torch.get_num_threads())
    tokenizer = AutoTokenizer.from_pretrained(T5)
    search = {
        "beam_size": 4,
        "no_repeat_ngram_size": 3,
        "min_decoding_length": 30,
        "max_decoding_length": 200,
    }

    def summarize(texts: list[str]) -> list[str]:
        ids = tokenizer(["summarize: " + " ".join(x.split()[:words]) for x in texts])["input_ids"]
        found = translator.translate_batch([*map(tokenizer.convert_ids_to_tokens, ids)], **search)
        return [tokenizer.convert_tokens_to_string(x.hypotheses[0]) for x in found]

    return summarize


def contest(systems: dict[str, Summarize], pairs: list[dict[str, str]], batch: int) -> Figures:
    written: dict[str, list[str]] = {name: [] for name in systems}

    def measure(name: str, turn: int) -> float:
        texts, start = (
            [x["article"] for x in pairs[turn * batch : (turn + 1) * batch]],
            time.perf_counter(),
        )
        written[name] += systems[name](texts)
        return (time.perf_counter() - start) / batch

    figures = times_as_fast(in_turn(systems, measure, len(pairs) // batch - 1), T5)
    for name, texts in written.items():
        scores = [Rouge().score(x, pair["summary"]) for x, pair in zip(texts, pairs, strict=True)]
        figures[name] = {
            "words": round(statistics.mean(len(x.split()) for x in texts)),
            "rouge1": round(100 * statistics.mean(x.rouge1.f for x in scores), 1),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", default=Workspace.folder, help="keeps the converted model")
    work, ours = Workspace(parser.parse_args().work), Summarizer.from_pretrained(device="cpu")
    with lzma.open(SHARED / "data/cnn-raw/valid.jsonl.xz") as lines:
        pairs = [*map(json.loads, itertools.islice(lines, BATCH * (ROUNDS + 1)))]
    systems = {
        T5: t5(work, words=200),
        "pointer": lambda x: ours.summarize(x, whole_sentences=False, max_source_positions=200),
        "whole sentences": lambda x: ours.summarize(x, whole_sentences=True),
    }
    figures = {
        "32 at a time": contest(systems, pairs, BATCH),
        "one at a time": contest(systems, pairs[:16], 1),
    }
    print(json.dumps(figures, indent=2))
    write_result("engines", provenance() | {"ctranslate2": ctranslate2.__version__} | figures)


if __name__ == "__main__":
    main()
