"""The exceptions. Each message is complete, and written for the person who gave the input."""

from rlvrambench.problems import Report


class RlvrambenchError(Exception):
    """Bad input of any kind. Anything else that is raised is a bug."""


class SuiteError(RlvrambenchError):
    """A suite is missing, damaged or inconsistent, or lacks a column that a predictor needs."""


class PredictorError(RlvrambenchError):
    """A predictor raised an exception, gave a malformed answer or failed its audit."""


class SubmissionError(RlvrambenchError):
    """Predictions cannot be scored; `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
