"""Whether the ROUGE in a record of version 0.1 is what today's rules give.

That version kept only the letters a-z unless told otherwise, and found no sentences in a record.
"""

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.records import Record
from fairseq_cbsum.metrics import Settings, score
from fairseq_cbsum.metrics.corpus import Source, read_corpus
from fairseq_cbsum.metrics.settings import MIN_RESAMPLES
from fairseq_cbsum.text.sentences import Rule

_STEMMERS = {"porter+wordnet": "wordnet", "porter": "porter", "none": "none"}


def has_old_rouge(record: Record) -> bool:
    """Whether version 0.1 computed the ROUGE in ``record``."""
    signature = record.outputs.score.signature
    return signature.startswith("rouge:") and "|cbsum:0.1." in signature


def still_holds(record: Record, summaries: Path, references: str, settings: Settings) -> bool:
    """Whether ``record`` has today's ROUGE of the ``summaries``.

    Where those are gone, it is enough that both rules read the ``references`` alike.
    """
    settings = replace(settings, metrics=("rouge",), resamples=MIN_RESAMPLES)
    try:
        if summaries.exists():
            return _agree(_rouge(str(summaries), references, settings), record.figures)
        changed = Path(references).stat().st_mtime_ns
        return _read_alike(references, changed, settings, record.outputs.score.signature)
    except CbsumError:
        return False


@functools.cache
def _read_alike(references: str, changed: int, settings: Settings, signature: str) -> bool:
    """``changed`` is the file's time, and only keeps the cache fresh."""
    fields = dict(part.partition(":")[::2] for part in signature.split("|"))
    old: dict[str, Any] = {"unicode": fields.get("words") == "unicode"}
    old["stemmer"] = _STEMMERS.get(fields.get("stem", ""))
    rule = fields.get("sentences", "").rpartition("/")[2]
    if rule in get_args(Rule):
        old["sentences"] = rule
    whole = replace(settings, ignore_empty_reference=False)
    texts = read_corpus(None, whole, references=references).references
    assert texts is not None
    # The score of a reference's words, backwards, depends on its alphabet and on its sentences.
    backwards = [" ".join(reversed(re.findall(r"\w+", x[0]))) for x in texts.examples]
    then = _rouge(backwards, references, replace(settings, **old))
    return _agree(_rouge(backwards, references, settings), then)


def _rouge(summaries: Source, references: str, settings: Settings) -> dict[str, float]:
    printed = score(summaries, references, settings).to_dict()
    return {name: printed[name]["f"] for name in settings.measures("rouge")}


def _agree(today: dict[str, float], then: dict[str, float]) -> bool:
    return all(name in then and abs(value - then[name]) < 0.005 for name, value in today.items())
