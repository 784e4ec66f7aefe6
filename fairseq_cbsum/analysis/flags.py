# FORMER
from fairseq_cbsum import analysis
from fairseq_cbsum.analysis import Analysis, add_analysis_flags  # noqa: F401
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.options import options_from


def analyze(kind, systems, flags):
    texts = getattr(flags, "articles", None), getattr(flags, "references", None)
    options = options_from(analysis.AnalysisOptions, flags)
    return analysis.analyze(kind, systems, *texts, Settings.from_flags(flags), options)
