"""How well examples/nli_consistency.py agrees with SummEval's experts on consistency.

    python benchmarks/consistency.py

It needs the data in ../shared, transformers and pandas, and takes about 7 minutes on one core.
"""

import random
import sys

import numpy as np
import pandas as pd

from fairseq_cbsum.metrics import Settings, score
from fairseq_cbsum.metrics.tokens import ngrams, tokens
from record import ROOT, SHARED, provenance, write_result

sys.path.append(str(ROOT / "examples"))
import nli_consistency

SUMMARIES, RESAMPLES, SEED = 680, 1000, 1
METRIC = "nli_consistency:consistency"


def copied_bigrams(summary: str, article: str) -> float:
    """A baseline that needs no model: the share of the summary's bigrams that the article has."""
    known = set(ngrams(tokens(article), 2))
    return float(np.mean([bigram in known for bigram in ngrams(tokens(summary), 2)]))


def correlations(table: pd.DataFrame) -> pd.Series:
    found = {x: table.corr(x)["experts"].drop("experts") for x in ("spearman", "pearson")}
    for by_metric in found.values():
        by_metric["nli - copied_bigrams"] = by_metric["nli"] - by_metric["copied_bigrams"]
    return pd.concat(found)


def main() -> None:
    origin, folder = provenance(), SHARED / "data/thumb"
    test = pd.read_json(folder / "test.jsonl.xz", lines=True).set_index("id")
    outputs = pd.read_json(folder / "outputs.jsonl.xz", lines=True).query("system != 'Human-H'")
    sample = outputs.iloc[random.Random(SEED).sample(range(len(outputs)), SUMMARIES)]
    sample = sample.sort_values(["id", "system"])
    summaries, sources = list(sample.summary), test.loc[sample.id]
    settings = Settings(metrics=["rouge", METRIC])
    scores = score(summaries, list(sources.summary), settings, articles=list(sources.article))
    columns = {
        "experts": list(sample.consistency),
        "nli": scores.per_example[METRIC],
        "copied_bigrams": list(map(copied_bigrams, summaries, sources.article)),
        "rouge2": scores.per_example["rouge2_f"],
    }
    table = pd.DataFrame(columns, index=sample.id)

    # The summaries of one article are not independent, so whole articles are resampled.
    ids, rng = table.index.unique(), np.random.default_rng(SEED)
    draws = [correlations(table.loc[rng.choice(ids, len(ids))]) for _ in range(RESAMPLES)]
    low, high = (pd.DataFrame(draws).quantile(share) for share in (0.025, 0.975))
    figures = {
        " ".join(name): f"{value:.3f} ({low[name]:.3f}, {high[name]:.3f})"
        for name, value in correlations(table).items()
    }
    counts = {"summaries": len(table), "articles": len(ids), "systems": sample.system.nunique()}
    method = {"model": nli_consistency.MODEL, "signature": scores.signature, **counts}
    write_result("consistency", origin | method | figures)


if __name__ == "__main__":
    main()
