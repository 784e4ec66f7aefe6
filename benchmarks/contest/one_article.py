"""Beam search of one article at a time, by names that every release has."""

import math
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

import fairseq_cbsum
from contest.connection import Connection, Message
from fairseq_cbsum.nn import ClosedBookSummarizer, ModelConfig
from fairseq_cbsum.plugin.generator import Generator


class OneArticle:
    def __init__(self) -> None:
        self._shipped = fairseq_cbsum.Summarizer.from_pretrained(device="cpu")
        self._paper: Any = None

    def shipped(self, texts: list[str], **options: Any) -> list[str]:
        return [self._shipped.summarize(x, whole_sentences=False, **options) for x in texts]

    def paper(self, sources: list[list[int]], words: int) -> list[list[int]]:
        """As ``fairseq-generate --batch-size 1`` does it."""
        self._paper = self._paper or _paper_model()
        flags = {"beam": 4, "min_len": words, "max_len_b": words, "no_repeat_ngram_size": 3}
        generator, models = Generator(flags), [self._paper]
        samples = ({"net_input": {"src_tokens": torch.tensor([x])}} for x in sources)
        return [generator.generate(models, x)[0][0]["tokens"].tolist() for x in samples]

    def timed(self, job: str, **arguments: Any) -> Message:
        start = time.process_time()
        summaries = getattr(self, job)(**arguments)
        return {"cpu_seconds": time.process_time() - start, "summaries": summaries}


def _paper_model() -> SimpleNamespace:
    """The weights are made up. Words get rarer by Zipf's law, which the shortlist counts on."""
    config = ModelConfig(coverage=True, has_closed_book=False, weight_init="scaled")
    model = ClosedBookSummarizer(config)
    generator = torch.Generator().manual_seed(1)
    for _, weight in sorted(model.eval().requires_grad_(False).named_parameters()):
        weight.normal_(std=2 / math.sqrt(weight.size(-1)), generator=generator)
    bias = model.decoder.vocabulary.bias
    bias.copy_(-torch.arange(1, len(bias) + 1).log())
    return SimpleNamespace(encoder=model.encoder, decoder=model.decoder)


if __name__ == "__main__":
    connection = Connection()
    if not Path(fairseq_cbsum.__file__).is_relative_to(connection.settings["checkout"]):
        raise SystemExit(f"{connection.settings['checkout']} has no package fairseq_cbsum")
    if not any(Path(fairseq_cbsum.__file__).parent.glob("*/_native*.so")):
        raise SystemExit(f"the C kernels of {connection.settings['checkout']} are not built")
    torch.set_num_threads(connection.settings["threads"])
    warnings.simplefilter("ignore")
    connection.serve(OneArticle().timed)
