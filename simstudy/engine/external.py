"""What another program's calls gave for a chunk, as the engine's draws and fits."""

from collections.abc import Sequence

from simstudy.contract import InputError, Sample
from simstudy.engine import recording, returns
from simstudy.engine.draws import Draws
from simstudy.engine.fit_columns import OK, SECONDS, Fits, Outcome
from simstudy.study.functions import Calls


def as_draws(start: int, calls: Calls, data_sets: Sequence[object]) -> Draws:
    draws = Draws(start, start + len(data_sets), data_sets=data_sets, warnings=calls.warnings)
    draws.is_external = True
    draws.stream_end = calls.stream_end
    draws.stated_truths = list(calls.results)
    last = None
    truths: returns.Truths = {}
    for position, result in enumerate(calls.results):
        try:
            if isinstance(result, Exception):
                raise result
            if result is not last:
                truths = returns.read_truth(Sample(None, result))
                last = result
            draws.truths.append(truths)
        except Exception as error:
            draws.failures[position] = error
            draws.truths.append({})
            draws.stated_truths[position] = {}
    return draws


def expected_estimands(draws: Draws) -> dict[str, bool]:
    """Whether each true estimand is a vector."""
    recorded = draws.recorded_truths
    return dict.fromkeys(recorded.scalars("truth"), False) | dict.fromkeys(recorded.vectors, True)


def record_calls(fits: Fits, calls: Calls, draws: Draws, level: float) -> None:
    results: list[returns.ReadFit | None] = [None] * len(fits)
    for position, (result, truths) in enumerate(zip(calls.results, draws.each_truth(), strict=True)):
        if position in draws.failures:
            continue
        if isinstance(result, Exception):
            recording.record_failure(fits, position, result)
            continue
        try:
            results[position] = returns.read_fit(result, truths, level)
        except InputError as error:
            recording.record_failure(fits, position, error)
            continue
        if position in calls.warnings:
            texts = filter(None, (draws.warnings.get(position), calls.warnings[position]))
            recording.record_failure(fits, position, Outcome(OK, "; ".join(texts)))
    fits.columns[SECONDS] = calls.seconds
    recording.record_fits(fits, results, level)
    if calls.used_level:
        fits.level = level
