"""What is wrong with a file, collected so that all of it can be reported at once."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlvrambench.states import STATES
from rlvrambench.text import plural, printable
from rlvrambench.version import FORMAT_VERSION

EXAMPLES = 5

LOGGER = logging.getLogger("rlvrambench")


def announce(*warnings: str) -> None:
    """Tell the user, on standard error, of things that stop nothing but that they should know."""
    for warning in warnings:
        LOGGER.warning(warning)


@dataclass(frozen=True)
class Problem:
    """One fault or warning. `count` is how many faults the message speaks for."""

    file: str
    line: int | None
    code: str
    message: str
    count: int = 1

    def to_dict(self) -> dict[str, Any]:
        """The problem as JSON."""
        return {"file": self.file, "line": self.line, "code": self.code, "message": self.message}


class ProblemLog:
    """Counts every problem of one file, and keeps the first few of each kind."""

    def __init__(self, file: str, unit: str = "line") -> None:
        self.file, self.unit = file, unit
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[Problem]] = {}

    def add(self, code: str, line: int | None, message: str, count: int = 1) -> None:
        """Log a message that speaks for `count` problems of one kind."""
        self.counts[code] += count
        examples = self.examples.setdefault(code, [])
        if len(examples) < EXAMPLES:
            examples.append(Problem(self.file, line, code, message, count))

    def add_rows(
        self,
        code: str,
        rows: Sequence[int],
        cells: Sequence[str],
        lines: Sequence[int],
        explain: Callable[[int], str],
    ) -> None:
        """One problem per row. Only the examples are worded, and unlike cells are preferred as examples."""
        firsts: dict[str, int] = {}
        for row in rows:
            firsts.setdefault(cells[row], row)
            if len(firsts) == EXAMPLES:
                break
        shown = list(dict.fromkeys([*firsts.values(), *rows[:EXAMPLES]]))[:EXAMPLES]
        for row in sorted(shown, key=lines.__getitem__):
            self.add(code, lines[row], explain(row))
        if len(rows) > len(shown):
            self.counts[code] += len(rows) - len(shown)

    def warn(self, code: str, line: int | None, message: str, *, everywhere: bool = False) -> None:
        """Note an oddity that stops nothing. `everywhere` marks one that could mean a wrong result."""
        if everywhere:
            announce(f"{printable(self.file)}: {self._placed(line, message)}")

    def describe(self) -> list[str]:
        """The problems, grouped by kind, as indented lines."""
        lines = []
        for code, examples in self.examples.items():
            lines.append(f"  {code} ({self.counts[code]:,})")
            lines += [f"    {self._placed(problem.line, problem.message)}" for problem in examples]
            if rest := self.counts[code] - sum(problem.count for problem in examples):
                lines.append(f"    ... and {rest:,} more")
        return lines

    def place(self, line: int) -> str:
        """Such as 'line 3'."""
        return f"{self.unit} {line}"

    def _placed(self, line: int | None, message: str) -> str:
        return f"{self.place(line)}: {message}" if line else message

    def __str__(self) -> str:
        heading = f"{printable(self.file)}: {plural(self.counts.total(), 'problem')}"
        return "\n".join([heading, *self.describe()])


class SubmissionLog(ProblemLog):
    """A submission's warnings are kept for its report, which also counts its rows and labels."""

    def __init__(self, file: str, unit: str = "line") -> None:
        super().__init__(file, unit)
        self.n_rows, self.labels = 0, Counter[str]()
        self.warnings: dict[str, Problem] = {}
        self.notices: list[str] = []  # the warnings that every command shows, and not only `validate`

    def warn(self, code: str, line: int | None, message: str, *, everywhere: bool = False) -> None:
        """Keep the first warning of each kind."""
        if code not in self.warnings:
            self.warnings[code] = Problem(self.file, line, code, message)
            self.notices += [f"{printable(self.file)}: {self._placed(line, message)}"] if everywhere else []

    def describe(self) -> list[str]:
        """The problems, and then the warnings."""
        warnings = (f"  warning: {self._placed(note.line, note.message)}" for note in self.warnings.values())
        return [*super().describe(), *warnings]


@dataclass(frozen=True)
class Findings:
    """What validation found in one submission, or in several together."""

    n_rows: int
    label_hist: dict[str, int]
    issue_hist: dict[str, int]  # the problems, by code
    issues_sample: list[Problem]  # the first few of each code
    warnings: list[Problem]
    ready: bool  # whether it can be scored

    @property
    def n_issues(self) -> int:
        """The problems of every kind."""
        return sum(self.issue_hist.values())

    @property
    def reason(self) -> str:
        """Why it is ready or not, in a few words."""
        if self.issue_hist:
            return plural(self.n_issues, "problem")
        return "ready to score" if self.ready else f"{plural(len(self.warnings), 'warning')} in strict mode"

    def to_dict(self) -> dict[str, Any]:
        """The findings as JSON."""
        return {
            "n_rows": self.n_rows,
            "label_hist": self.label_hist,
            "n_issues": self.n_issues,
            "issue_hist": self.issue_hist,
            "issues_sample": [problem.to_dict() for problem in self.issues_sample],
            "warnings": [warning.to_dict() for warning in self.warnings],
            "ready": self.ready,
            "reason": self.reason,
        }


def _sum(parts: Sequence[SubmissionLog], strict: bool) -> Findings:
    issues = sum((part.counts for part in parts), Counter[str]())
    warnings = [warning for part in parts for warning in part.warnings.values()]
    return Findings(
        n_rows=sum(part.n_rows for part in parts),
        label_hist={state: sum(part.labels[state] for part in parts) for state in STATES},
        issue_hist=dict(issues),
        issues_sample=[problem for part in parts for kind in part.examples.values() for problem in kind],
        warnings=warnings,
        ready=not issues and not (strict and warnings),
    )


class Report:
    """The result of `validate`: the findings of each file by its name, `per_file`, and their sum, `combined`."""

    def __init__(self, parts: Sequence[SubmissionLog], strict: bool = False) -> None:
        self.parts = list(parts)
        self.per_file = {part.file: _sum([part], strict) for part in parts}
        self.combined = _sum(parts, strict)

    @property
    def ready(self) -> bool:
        """Whether every file can be scored."""
        return self.combined.ready

    def to_dict(self) -> dict[str, Any]:
        """Return what `validate --format json` prints."""
        return {
            "format_version": FORMAT_VERSION,
            "combined": self.combined.to_dict(),
            "per_file": {file: findings.to_dict() for file, findings in self.per_file.items()},
        }

    def __repr__(self) -> str:
        lines = []
        for log in self.parts:
            findings = self.per_file[log.file]
            rows = f" ({plural(findings.n_rows, 'row')})" if findings.n_rows else ""
            lines += [f"{printable(log.file)}: {findings.reason}{rows}", *log.describe()]
        return "\n".join(lines)
