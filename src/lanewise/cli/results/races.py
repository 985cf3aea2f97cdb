"""Races as tables and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from lanewise.api.backends import adapter_of, target_title
from lanewise.bench.language_race import MEMORY
from lanewise.bench.machine import description
from lanewise.bench.race import OURS, Conditions, Race, standings
from lanewise.cli.terminal import amount, counted, duration, figure, say, show_table


def races_json(races: Sequence[Race], conditions: Conditions) -> dict[str, Any]:
    return {
        "date": date.today().isoformat(),
        "machine": description(),
        "adapter": adapter_of(conditions.target),
        "conditions": asdict(conditions),
        "races": [race.as_json() | _bandwidth_json(race) for race in races],
        "groups": {group: asdict(each) for group, each in standings(races).items()},
    }


def show_conditions(conditions: Conditions) -> None:
    machine = description()
    clock = f" at {machine['megahertz']} MHz" if machine["megahertz"] else ""
    mode = f", power mode {conditions.power_mode}" if conditions.power_mode else ""
    mode += "" if conditions.precision == "float32" else f", precision {conditions.precision}"
    unchecked = "" if conditions.check else ", results not compared"
    target = target_title(conditions.target)
    threads = counted(conditions.threads, "thread")
    say(f"{machine['cpu']}{clock}, {target}, {threads}{mode}{unchecked}")
    say()


def show_race(race: Race) -> None:
    """One race in full: a row for each contender."""
    rates, details = _rates(race), ["precision", ">error"] if race.precisions else []
    show_table(
        [
            race.name,
            ">median",
            ">mean",
            ">minimum",
            *(f">{title}" for title in rates),
            ">ratio",
            *details,
        ],
        (
            [
                who + _flag(race, who),
                *(duration(time) for time in (timing.median, timing.mean, timing.minimum)),
                *(amount(count / timing.median, "").strip() for count in rates.values()),
                f"{timing.median / race.timings[OURS].median:.2f}" if OURS in race.timings else "",
                *([race.precisions.get(who, ""), _error(race, who)] if details else []),
            ]
            for who, timing in race.timings.items()
        ),
    )
    if race.lead:
        say(f"lead {_lead(race)} over {race.fastest_rival}")
    _show_problems([race])


def show_races(races: Sequence[Race]) -> None:
    """A table for each group, with median times and a row for each race."""
    for group, standing in standings(races).items():
        own = [race for race in races if race.group == group]
        contenders = list(dict.fromkeys(who for race in own for who in race.timings))
        rates = list(dict.fromkeys(title for race in own for title in _rates(race)))
        details = ["mean", "minimum", *rates] if rates else []
        rows = []
        for race in own:
            times = [
                duration(race.timings[who].median) + _flag(race, who)
                if who in race.timings
                else "-"
                for who in contenders
            ]
            row = [race.name, _lead(race), *times]
            if details and (ours := race.timings.get(OURS)):
                row += [duration(ours.mean), duration(ours.minimum)]
                row += [amount(_rates(race).get(x, 0) / ours.median, "").strip() for x in rates]
            rows.append(row)
            if set(race.precisions.values()) - {"float32"}:
                each = (f"{race.precisions.get(x, '')} {_error(race, x)}" for x in contenders)
                rows.append(["  error", "", *each])
            if peaks := race.peak_bytes:
                sizes = (amount(peaks[who], "B") if who in peaks else "-" for who in contenders)
                rows.append(["  peak memory", "", *sizes])
        show_table([group, ">lead", *(f">{title}" for title in (*contenders, *details))], rows)
        if standing.geometric_mean:
            say(
                f"{group}: geometric mean of the leads {standing.geometric_mean:.2f}, smallest "
                f"{standing.smallest:.2f}, over {standing.counted} of {standing.races}"
            )
        _show_problems(own)
        say()


def show_token_rates(races: Sequence[Race]) -> None:
    """A language model's races, in tokens a second."""
    contenders, rows = list(races[0].timings), []
    for race in races:
        rates = (figure(race.work.elements / race.timings[who].median) for who in contenders)
        rows.append([race.name, _lead(race), *rates])
        if memory := _bandwidth_json(race):
            rows[-1].append(
                f"{memory['bandwidth_share']:.0%} of {amount(memory['bandwidth'], 'B/s')}"
            )
    titles = (who + _flag(races[0], who) for who in contenders)
    show_table(["tokens a second", ">lead", *(f">{x}" for x in titles), ">memory bandwidth"], rows)
    _show_problems(races)


def _bandwidth_json(race: Race) -> dict[str, float]:
    """For decoding: how fast memory can be read, and how much of that lanewise uses."""
    if MEMORY not in race.timings:
        return {}
    least, ours = (race.timings[who].median for who in (MEMORY, OURS))
    return {"bandwidth": race.work.bytes / least, "bandwidth_share": least / ours}


def _rates(race: Race) -> dict[str, int]:
    titles = ("elements/s", "B/s", "OP/s")
    return {title: n for title, n in zip(titles, asdict(race.work).values(), strict=True) if n}


def _lead(race: Race) -> str:
    return f"{'~' if race.is_noisy else ''}{race.lead:.2f}" if race.lead else "-"


def _error(race: Race, who: str) -> str:
    return f"{race.errors[who]:.1e}" if who in race.errors else "-"


def _flag(race: Race, who: str) -> str:
    return " (wrong)" if who in race.problems else ""


def _show_problems(races: Sequence[Race]) -> None:
    """Each once, with the races that had it."""
    names: dict[tuple[str, str], list[str]] = {}
    for race in races:
        for who, problem in race.problems.items():
            names.setdefault((who, problem), []).append(race.name)
    for (who, problem), where in names.items():
        others = f" and {len(where) - 1} more" if len(where) > 1 else ""
        say(f"  {where[0]}{others}, {who}: {problem}")
    if any(race.lead and race.is_noisy for race in races):
        say("  ~ marks a lead whose times varied by over a tenth: is the machine busy?")
