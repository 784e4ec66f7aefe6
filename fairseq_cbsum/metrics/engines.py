"""One system's corpus scores, with ROUGE from this package or from an original program."""

from typing import NamedTuple

from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.evaluation import MEASURES, Evaluation
from fairseq_cbsum.metrics.perl_rouge import run_script
from fairseq_cbsum.metrics.significance import Array, Estimate, Statistics, bootstrap, estimates

ENGINES = ("builtin", "perl", "files2rouge")
_ROUGE_COLUMNS = [f"{measure}_{part}" for measure in MEASURES["rouge"] for part in "prf"]


class Report(NamedTuple):
    """Scores from 0 to 100, under names such as "rouge1_f" and "meteor"."""

    estimates: dict[str, Estimate]
    per_example: dict[str, Array]
    signature: str


def score_system(evaluation: Evaluation, engine: str, resamples: int, seed: int) -> Report:
    """Score the evaluation's first system."""
    averages: dict[str, Estimate] = {}
    per_example: dict[str, Array] = {}
    notes = {}
    for metric in evaluation.settings.metrics:
        if metric == "rouge":
            columns = _ROUGE_COLUMNS
            printed, statistics = _rouge(evaluation, engine, resamples)
            notes["engine"] = engine
            notes["mean"] = "resampled" if printed else "plain"
        else:
            columns = list(MEASURES[metric])
            printed, statistics = [], evaluation.statistics(0, metric)
        if statistics:
            per_example.update(zip(columns, statistics.to_scores(statistics.rows).T, strict=True))
            if not printed:
                printed = estimates(
                    statistics.corpus_scores(), bootstrap(statistics, resamples, seed)
                )
                notes.update(resamples=str(resamples), seed=str(seed))
            elif evaluation.settings.sentences != "files2rouge":
                notes["resamples"] = str(resamples)
        averages.update(zip(columns, printed, strict=True))
    signature = evaluation.signature(*(f"{name}:{value}" for name, value in notes.items()))
    return Report(averages, per_example, signature)


def _rouge(
    evaluation: Evaluation, engine: str, resamples: int
) -> tuple[list[Estimate], Statistics | None]:
    """The averages that an original program prints, if one is meant, and each example's scores."""
    if engine == "files2rouge":
        summaries, references = evaluation.systems[0].texts(), evaluation.references.texts()
        return files2rouge.run_tool(list(summaries), list(references)), None
    if engine == "perl":
        printed, rows = run_script(evaluation.settings.rouge, *evaluation.rouge_input(0), resamples)
    else:
        printed, rows = [], evaluation.statistics(0, "rouge").rows
    if evaluation.settings.sentences == "files2rouge":
        printed = files2rouge.tool_averages(rows)
    return printed, Statistics(rows)
