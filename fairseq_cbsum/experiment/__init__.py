"""From a plan to trained systems, their results and their tables.

Reading a plan and its results loads neither torch nor fairseq.
"""

from fairseq_cbsum.experiment.experiment import Experiment, JobStatus
from fairseq_cbsum.experiment.results import Figure, Results, SystemResult

__all__ = ["Experiment", "Figure", "JobStatus", "Results", "SystemResult"]
