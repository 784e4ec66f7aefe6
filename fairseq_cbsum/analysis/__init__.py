"""The paper's analyses, the blind comparison by raters, and the report.

Importing this loads no torch. A function that needs a model or a tagger loads it when called.
"""

from fairseq_cbsum.analysis.measures import (
    analyze_abstraction,
    analyze_memory,
    analyze_repetition,
    analyze_saliency,
)
from fairseq_cbsum.analysis.report import Report, make_report
from fairseq_cbsum.analysis.study import Study, make_study
from fairseq_cbsum.analysis.tally import Tally, tally_study

__all__ = [
    "Report",
    "Study",
    "Tally",
    "analyze_abstraction",
    "analyze_memory",
    "analyze_repetition",
    "analyze_saliency",
    "make_report",
    "make_study",
    "tally_study",
]
