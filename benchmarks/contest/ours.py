"""This project's model, updated or decoded without fairseq; or the tests' plain reference."""

import runpy
import time
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from contest.connection import Connection, Message
from contest.workload import BATCH, WORDS
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.nn import Targets, search
from fairseq_cbsum.nn.constraints import SearchSettings
from fairseq_cbsum.nn.losses import LossSettings, cross_entropy
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.ops import native
from fairseq_cbsum.ops.allocator import reuse_freed_memory
from fairseq_cbsum.ops.clipping import scale_and_clip
from fairseq_cbsum.symbols import PAD
from record import ROOT


class Ours:
    def __init__(self, settings: Message) -> None:
        self._gamma, self._device = settings["gamma"], settings["device"]
        self._plain = settings.get("plain") and runpy.run_path(str(ROOT / "tests/reference.py"))
        config = ModelConfig(
            coverage=True,
            has_closed_book=self._gamma > 0,
            weight_init="scaled",
            **settings["model"],
        )
        self._model = ClosedBookSummarizer(config).to(self._device)
        self._optimizer = torch.optim.Adagrad(
            self._model.parameters(),
            lr=0.15,
            initial_accumulator_value=0.1,
            fused=self._device == "cpu" and not self._plain,
        )
        folder = DataFolder(str(Path(settings["folder"], settings["data"])))
        articles, summaries = folder.open_split("train")
        self._articles = [articles[i][:-1].tolist() for i in range(len(articles))]
        self._summaries = [summaries[i].tolist() for i in range(len(articles))]

    def update(self, batch: int) -> Message:
        rows, model = slice(batch * BATCH, (batch + 1) * BATCH), self._model
        articles, summaries = self._articles[rows], self._summaries[rows]
        self._optimizer.zero_grad()
        if self._plain:
            loss = self._plain["loss"](model, articles, summaries, self._gamma)
        else:
            read, targets = (
                model.encoder(self._padded(articles)),
                Targets.of(self._padded(summaries)),
            )
            loss = cross_entropy(model, read, targets, LossSettings(self._gamma)).total / BATCH
        loss.backward()
        scale_and_clip(model.parameters(), 1.0, max_norm=2.0)
        self._optimizer.step()
        return {"words": sum(map(len, summaries)), "kernels": native.instruction_set()}

    def decode(self, articles: int) -> Message:
        model, settings = self._model.eval(), SearchSettings(4, WORDS, max_len_b=WORDS)
        with torch.no_grad():
            read = model.encoder(self._padded(self._articles[:articles]))
        found = search.beam_search([model.decoder], [read], settings)
        return {"words": sum(len(best[0].words) - 1 for best in found)}

    def multiply(self) -> Message:
        """The best rate of matrix products, over the libraries that torch has."""
        a, b = torch.randn(2, 2048, 2048, device=self._device)
        products = [partial(torch.mm, a, b)]
        if a.is_cpu and torch.backends.mkldnn.is_available():
            products.append(partial(torch.nn.functional.linear, a.to_mkldnn(), b.to_mkldnn()))
        times = []
        for product in products * 8:
            start = time.perf_counter()
            result = product()
            if result.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return {"flops": 2 * 2048**3 / min(times)}

    def _padded(self, texts: list[list[int]]) -> Tensor:
        return pad_sequence([*map(torch.tensor, texts)], True, PAD).to(self._device)


if __name__ == "__main__":
    connection = Connection()
    # As fairseq's commands do with this plugin.
    reuse_freed_memory()
    torch.manual_seed(1)
    ours = Ours(connection.settings)
    connection.serve(lambda job, **arguments: getattr(ours, job)(**arguments))
