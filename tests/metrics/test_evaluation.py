"""One ``evaluate`` for every metric, and the same results from stored scores."""

import random

import numpy as np
import pytest
from scoring_helpers import as_json, cbsum, write

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics import Seeds, Settings, compare, score
from fairseq_cbsum.metrics.analyses import Repetition
from fairseq_cbsum.metrics.comparison import compare_stored, detail_table
from fairseq_cbsum.metrics.corpus import read_corpus
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.settings import METRICS
from fairseq_cbsum.metrics.significance import Statistics


class LengthRatio(Metric):
    measures = {"length_ratio": Measure("length ratio", best=None)}  # noqa: RUF012

    def statistics(self, run, corpus):
        pairs = zip(*corpus.pairs(run), strict=True)
        return Statistics(np.array([[len(ours) / len(theirs[0])] for ours, theirs in pairs]))

    def signature(self, corpus):
        return ["length:characters"]


def texts(seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices("abc", k=12)) for _ in range(30)]


def test_a_new_metric_needs_one_class_and_one_entry(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "length", LengthRatio)
    ours, gold = write(tmp_path / "h", "ab", "abcd"), write(tmp_path / "r", "abcd", "abcd")
    found = as_json("score", ours, gold, "--metrics=rouge,length")
    assert (found["length_ratio"], found["intervals"]["length_ratio"]) == (0.75, [0.5, 1])
    assert "|length:characters|refs:1|" in found["signature"]
    assert "length ratio  0.75 (0.50, 1.00)" in cbsum("score", ours, gold, "--metrics=length").out
    _, tested = as_json("compare", gold, gold, ours, "--metrics=length")["systems"]
    assert tested["length_ratio"]["difference"] == -0.25


def test_metrics_give_together_what_they_give_alone():
    corpus = read_corpus({"a": texts(1), "b": texts(2)}, Settings(), references=texts(0))
    metrics = [*corpus.settings.load_metrics(), Repetition()]
    together = evaluate(corpus.systems, corpus, metrics)
    for metric in metrics:
        for name, alone in evaluate(corpus.systems, corpus, [metric]).results["b"].items():
            assert together.results["b"][name].to_dict() == alone.to_dict()
    each = score(texts(2), texts(0)).per_example["rougeL_f"]
    np.testing.assert_array_equal(together.per_example("b")["rougeL"], each)


def test_stored_scores_give_the_same_table_without_the_texts():
    systems = {"a": Seeds(texts(1), texts(2)), "b": Seeds(texts(3), texts(4))}
    found = compare(systems, texts(0), Settings(resamples=200))
    stored = {name: [found.per_example(name, run) for run in (0, 1)] for name in systems}
    results = compare_stored(stored, 200, seed=1)
    assert found.to_table().startswith(
        detail_table(results, found.measures, {"b": "a"}, 200).render()
    )
    stored["b"][1]["rouge2"] = stored["b"][1]["rouge2"][1:]
    with pytest.raises(CbsumError, match="differ in their examples"):
        compare_stored(stored, 200, seed=1)


def test_row_numbers_do_not_hide_the_ids_that_two_systems_share(tmp_path):
    def file(name, order, with_ids):
        records = [{"idx": row, "summary": texts(0)[i]} for row, i in enumerate(order)]
        ids = [{"id": f"doc{i}"} if with_ids else {} for i in order]
        return write(tmp_path / name, *map(dict.__or__, records, ids))

    systems = {"a": file("a", [0, 1, 2], True), "b": file("b", [2, 0, 1], True)}
    found = compare(systems, file("r", [0, 1, 2], False), Settings(resamples=100))
    assert found.results["b"]["rouge2"].score.value == 100
