"""Studies: grids of learners, networks and trials, with their tables and figures."""

from marlpe.studies.output.results import Results
from marlpe.studies.study import Study

__all__ = ["Results", "Study"]
