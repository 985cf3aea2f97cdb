"""Runs many comparisons with a runtime, and prints how they end."""

import os
import traceback
import warnings
from collections import Counter
from functools import partial

from tests.campaigns import Death, campaign
from tests.generated.comparing import RuntimeRefusesError

_AGREED, _REFUSED, _DISAGREED = "agreed", "refused by the runtime", "disagreed"
_REPORT_EVERY = 500


def report(check, cases, noun, jobs=1, verbose=False):
    """Prints each of `cases` for which `check` fails, then the totals. Returns how many failed."""
    endings, start = Counter(dict.fromkeys([_AGREED, _REFUSED, _DISAGREED], 0)), _cpu_seconds()
    for case, result in campaign(partial(_ending, check, verbose), cases, jobs):
        ending, reason = (_DISAGREED, result.cause) if isinstance(result, Death) else result
        endings[ending] += 1
        if ending == _DISAGREED or (reason and verbose):
            print(f"{noun} {case} {ending}: {reason}", flush=True)
        if endings.total() % _REPORT_EVERY == 0 and endings.total() < len(cases):
            print(f"so far: {_totals(endings)}", flush=True)
    seconds = _cpu_seconds() - start
    print(f"{len(cases)} {noun}s in {seconds:.0f} s of CPU time: {_totals(endings)}", flush=True)
    return endings[_DISAGREED]


def _ending(check, verbose, case):
    warnings.simplefilter("ignore")
    try:
        check(case)
    except RuntimeRefusesError as error:
        return _REFUSED, str(error)
    except Exception as error:
        brief = f"{type(error).__name__}: {error}".splitlines()[0]
        return _DISAGREED, traceback.format_exc(limit=-6) if verbose else brief
    return _AGREED, None


def _totals(endings):
    return ", ".join(f"{count} {ending}" for ending, count in endings.items())


def _cpu_seconds():
    return os.times().children_user + os.times().children_system
