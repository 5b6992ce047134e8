"""A run checks itself: a fresh worker makes a few of its fits again, each alone, and must get the same rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import numpy as np

from simstudy.engine.agreement import Row, row_of, same_data
from simstudy.engine.backends import Backend, Replays
from simstudy.engine.blocks import Block, BlockResult, run_whole
from simstudy.engine.fit_columns import TIMEOUT, Fits
from simstudy.engine.processes import output_to_stderr
from simstudy.study.dependencies import SCENARIO
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.functions import ExternalFunction
from simstudy.study.model import Study

MOST_REPLAYS = 8  # of one estimator in one run
CASES = 4  # at a time, which leaves room to confirm a mismatch
LONGEST_FIT_SECONDS = 30.0
_SHARE_OF_THE_RUN = 0.03
_FEWEST_SECONDS = 0.8
_SECONDS_TO_START_A_REPLAY = 0.001
_QUICK_SECONDS, _QUICK_FIRST_CALL_SECONDS = 0.25, 5.0  # for a fit in the calling process
_REPEATS_AGAINST_CHANCE = 100  # for a count or a decision, which unseeded code may repeat
_OTHER_HASH_SEEDS = range(1, 7)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Case:
    """A successful fit, to be made again."""

    cell: int
    label: str
    position: int  # counting from 0
    row: Row
    seconds: float
    estimands: list[str] | None  # those that the study keeps
    data: list[float] | None = None  # a summary of its data set, if an earlier audit kept one

    @property
    def block(self) -> Block:
        return Block(self.cell, (self.label,), self.position, self.position + 1, audited=True)


@dataclass(frozen=True)
class Finding:
    """A fit that did not give the same row again.

    Its kind is "differs" if a fresh worker steadily gives another row, "unsteady" if the code disagrees with
    itself, and "caller" if the calling process steadily gives another row than the workers.
    """

    kind: Literal["differs", "unsteady", "caller"]
    case: Case
    contrast: str  # what the replay gave, in words
    of_scenario: bool = False


@dataclass
class Examination:
    findings: list[Finding] = field(default_factory=list)
    agreed: list[tuple[Case, BlockResult]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why, by label


def spread_over(items: Sequence[Item], count: int) -> list[Item]:
    """The first, the last and evenly between. Items repeat if there are too few."""
    return [items[round(k * (len(items) - 1) / max(count - 1, 1))] for k in range(count)]


def choose_cases(
    label: str, pieces: Sequence[tuple[int, Fits]], prepare_seconds: float, kept: list[str] | None
) -> list[Case]:
    """One from each piece, which is a cell with some successful fits. They run from a first fit to a last."""
    later_calls = [fits.replay_seconds for _, fits in pieces if not fits.first_call]
    cases = {}
    for k, (cell, fits) in enumerate(pieces):
        position = int(spread_over(np.flatnonzero(fits.successes()).tolist(), len(pieces))[k])
        seconds = min([fits.replay_seconds, *later_calls]) if fits.first_call else fits.replay_seconds
        case = Case(cell, label, fits.start + position, row_of(fits, position, kept), seconds + prepare_seconds, kept)
        cases[cell, case.position] = case
    return list(cases.values())


class Auditor:
    """Spends one run's allowance of replays and of time."""

    def __init__(self, study: Study, backend: Callable[[], Backend], in_caller: bool) -> None:
        self.study, self.backend = study, backend
        self.in_caller = in_caller and study.settings.backend.name == "local" and not study.runs_on_threads
        self.replayed: Counter[str] = Counter()
        self.spent = 0.0
        self.tried_in_caller: set[str] = set()

    def cases_left(self, label: str) -> int:
        """With one replay kept back for the calling process, and one to confirm a mismatch."""
        return max(0, min(CASES, MOST_REPLAYS - 2 - self.replayed[label]))

    def examine(self, cases: Mapping[str, list[Case]], run_seconds: float) -> Examination:
        """``run_seconds`` is the time that the whole study takes, which sets the allowance."""
        found = Examination()
        allowance = max(_FEWEST_SECONDS, _SHARE_OF_THE_RUN * run_seconds)
        chosen = self._affordable(cases, allowance, found)
        if not chosen:
            return found
        replays = self._replays(chosen, required=len({case.label for case in chosen}), seconds=allowance)
        differing: dict[str, tuple[Case, BlockResult]] = {}
        for case, result in zip(chosen, replays, strict=False):
            if result.delivery.fits[case.label].with_status(TIMEOUT).any():
                continue
            if _agrees(case, result):
                found.agreed.append((case, result))
            else:
                differing.setdefault(case.label, (case, result))
        for label in {case.label for case in chosen} - {case.label for case, _ in found.agreed} - differing.keys():
            found.skipped[label] = "the replay crashed or took too long"
        for case, result in differing.values():
            finding = self._confirm(case, result)
            last = [other for other in chosen if other.label == case.label][-1]
            if finding is None and last is not case:
                # An earlier replay disturbed that one, so earlier fits may have disturbed the run's later rows.
                alone = self._replays([last], required=1, seconds=0)
                finding = self._confirm(last, alone[0]) if alone and not _agrees(last, alone[0]) else None
            if finding:
                found.findings.append(finding)
        faulty = {finding.case.label for finding in found.findings}
        found.agreed = [(case, result) for case, result in found.agreed if case.label not in faulty]
        return found

    def examine_in_caller(self, found: Examination) -> None:
        """Add to what the workers found. Only the calling process has a script's settings."""
        from simstudy.engine.in_caller import runner_in_caller, uncopied_variables

        if not self.in_caller:
            return
        quick = []
        for case, result in found.agreed:
            # A script's settings do not reach another program.
            is_external = isinstance(self.study.program.estimators[case.label].function, ExternalFunction)
            if case.label in self.tried_in_caller or is_external:
                continue
            self.tried_in_caller.add(case.label)
            is_quick = case.seconds < _QUICK_SECONDS and result.seconds < _QUICK_FIRST_CALL_SECONDS
            if is_quick or self.study.settings.audit:
                quick.append(case)
            else:
                found.skipped[case.label] = "in this process, to save time"
        if not quick:
            return
        try:
            with output_to_stderr(), runner_in_caller(self.study, show_warnings=False) as runner:
                uncopied = uncopied_variables(runner)
                for case in quick:
                    if any(uncopied & code.reach.variables.keys() for code in self._code(case)):
                        found.skipped[case.label] = "in this process, where a fit might change what cannot be copied"
                    else:
                        self._replay_in_caller(case, lambda block: run_whole(runner.run, block), found)
        except Exception as error:
            found.skipped |= {case.label: f"in this process ({type(error).__name__}: {error})" for case in quick}

    def _affordable(self, cases: Mapping[str, list[Case]], allowance: float, found: Examination) -> list[Case]:
        """One of each estimator, then a second of each, and so on.

        The estimators go in the reverse of the run's order. So if one changes what another reads, that
        other comes first either here or in the run's first replication.
        """
        chosen = []
        for turn in range(CASES):
            waiting = [cases[label][turn] for label in cases if turn < min(len(cases[label]), self.cases_left(label))]
            taken = set()
            for case in sorted(waiting, key=lambda case: case.seconds):
                twice = turn == 0 and self.in_caller and case.seconds < _QUICK_SECONDS
                cost = (case.seconds + _SECONDS_TO_START_A_REPLAY) * (2 if twice else 1)
                affordable = case.seconds <= LONGEST_FIT_SECONDS and self.spent + cost <= allowance
                if affordable or self.study.settings.audit:
                    self.spent += cost
                    taken.add(case.label)
            chosen += [case for case in reversed(waiting) if case.label in taken]
        for label in cases.keys() - {case.label for case in chosen}:
            found.skipped[label] = "to save time; audit=true spends it"
        return chosen

    def _replays(self, cases: list[Case], required: int, seconds: float, hash_seed: int = 0) -> list[BlockResult]:
        timeout = 20 * max(case.seconds for case in cases) + 30
        seconds = float("inf") if self.study.settings.audit else seconds
        blocks = [replace(case.block, timeout=timeout) for case in cases]
        results = self.backend().replay(Replays(blocks, required, seconds, hash_seed))
        self.replayed.update(case.label for case in cases[: len(results)])
        return results

    def _confirm(self, case: Case, first: BlockResult) -> Finding | None:
        """Make the fit again in a worker that has run nothing else."""
        repeats = _repeats(case, _row(case, first))
        results = self._replays([case] * repeats, required=1, seconds=_FEWEST_SECONDS)
        if not results:
            return None
        if _steady(case, results) and not _steady(case, [first, *results]):
            if _agrees(case, results[0]):
                return None  # an earlier replay had disturbed the first
            # The first may have been disturbed, or else no two agree.
            results += self._replays([case], required=1, seconds=0)
        row = _row(case, results[0])
        data = results[0].data
        differences = set(case.row.differences(row))
        unsteady = {key for result in results[1:] for key in row.differences(_row(case, result))}
        same_draw = all(same_data(data, result.data) for result in results[1:])
        # A time or a process number beside the estimates does not hide that those have changed.
        settled = list(differences - unsteady)
        if unsteady and (not same_draw or row.could_match_by_chance(settled)):
            return Finding("unsteady", case, "", of_scenario=not same_draw)
        other_data = same_draw and case.data is not None and not same_data(case.data, data)
        if not differences and not other_data:
            return None
        return Finding("differs", case, case.row.contrast(row) if differences else "other data", other_data)

    def _replay_in_caller(self, case: Case, run: Callable[[Block], BlockResult], found: Examination) -> None:
        block = replace(case.block, audited=False)
        self.replayed[case.label] += 1
        row = _row(case, run(block))
        if row.failure:
            found.skipped[case.label] = f"in this process, where it fails ({row.failure})"
        elif case.row.differences(row):
            from threadpoolctl import threadpool_limits

            repeats = min(_repeats(case, row), 1 + int(_FEWEST_SECONDS / (case.seconds + _SECONDS_TO_START_A_REPLAY)))
            with threadpool_limits(self.study.settings.blas_threads):
                again = [_row(case, run(case.block)) for _ in range(repeats)]
            if not any(map(case.row.differences, again)) or self._depends_on_hashes(case):
                return
            steady = not any(map(again[0].differences, again)) and (repeats > 1 or not row.differences(again[0]))
            contrast = case.row.contrast(again[0]) if steady else ""
            found.findings.append(Finding("caller" if steady else "unsteady", case, contrast))

    def _depends_on_hashes(self, case: Case) -> bool:
        """The order of a set of texts is fixed in workers, and random in the caller. Either is as good."""
        if not any(code.describer.has_sets for code in self._code(case)):
            return False
        replays = (result for seed in _OTHER_HASH_SEEDS for result in self._replays([case], 1, 0, seed))
        return any(case.row.differences(_row(case, result)) for result in replays)

    def _code(self, case: Case) -> list[Fingerprint]:
        return [*self.study.dependencies.code[SCENARIO], *self.study.dependencies.code[case.label]]


def explain(finding: Finding, study: Study) -> str:
    """A finding of rows that were just made, with its likely causes."""
    case = finding.case
    where = f"{case.label}, in replication {case.position + 1} ({study.design.describe_cell(case.cell)}),"
    if finding.kind == "unsteady":
        who = "The scenario" if finding.of_scenario else case.label
        return f"{who} gives different results when run twice. It may use the clock or an unseeded generator."
    if finding.kind == "caller":
        return (
            f"{where} gives {finding.contrast} when it is fitted in this process and not in a worker. Most likely the "
            "script or notebook has changed a setting of a library, which workers do not have: make that change in a "
            "function, and pass it as setup=. Or this process holds an old cache, module or compiled library."
        )
    return (
        f"{where} gives {finding.contrast} when it is fitted alone in a fresh worker. Most likely the scenario or an "
        "estimator keeps something from an earlier call (a counter, a cache, a warm start, a generator that it made), "
        "estimators share an object that one of them changes, or a block form lets one replication affect another. "
        "Or a file changed during the run."
    )


def _row(case: Case, result: BlockResult) -> Row:
    return replace(row_of(result.delivery.fits[case.label], 0, case.estimands), scales=case.row.scales)


def _repeats(case: Case, replayed: Row) -> int:
    differences = case.row.differences(replayed)
    return _REPEATS_AGAINST_CHANCE if differences and replayed.could_match_by_chance(differences) else 1


def _agrees(case: Case, result: BlockResult) -> bool:
    return not case.row.differences(_row(case, result)) and (case.data is None or same_data(case.data, result.data))


def _steady(case: Case, results: list[BlockResult]) -> bool:
    row = _row(case, results[0])
    data = results[0].data
    return all(not row.differences(_row(case, result)) and same_data(data, result.data) for result in results[1:])
