"""A profile as one page that needs nothing else: no script, font or request."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewise.api.profiling import Profile, TimedStep
from lanewise.cli.results.markup import Content, Markup, joined, tag
from lanewise.cli.results.steps import (
    TIMING_TITLES,
    kind_of,
    peaks,
    share,
    shares_by_kind,
    step_title,
    timing_cells,
)
from lanewise.cli.terminal import amount, counted, duration, figure, shape_text
from lanewise.cpu.roofline import Roofs

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_OTHERS = "#999999"
_WIDTH, _MARGIN = 1100, 64
#: The height of a table's row in page.css, and the width of a track of the graph.
_ROW, _TRACK = 26, 10
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" """
    """content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def profile_page(name: str, profile: Profile, sources: Sequence[set[int]], cpu: str) -> str:
    """`sources` has, for each step, the steps whose results it reads."""
    page = _Page(profile, dict(zip(shares_by_kind(profile), _COLOURS, strict=False)))
    style = Markup(Path(__file__).with_suffix(".css").read_text(encoding="utf-8"))
    summary = (
        f"{duration(profile.seconds)} in {counted(len(profile), 'step')}, at "
        f"{figure(profile.gflops)} GFLOP/s. {cpu}, {profile.target}, "
        f"{counted(profile.threads, 'thread')}."
    )
    head = tag("head", _HEAD, tag("title", f"{name}: lanewise profile"), tag("style", style))
    body = [tag("h1", name), tag("p", summary)]
    if profile.seconds:
        body += [page.time_by_step(), page.roofline(), page.graph(sources)]
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _section(title: str, explanation: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p", explanation), content)


def _chart(name: str, height: int, *content: Content) -> Markup:
    box = f"0 0 {_WIDTH} {height}"
    return tag("svg", content, viewBox=box, class_="chart", role="img", aria_label=name)


def _level(y: float, label: str) -> list[Markup]:
    line = tag("line", x1=_MARGIN, x2=_WIDTH, y1=y, y2=y, class_="grid")
    return [line, tag("text", label, x=_MARGIN - 8, y=y + 4, text_anchor="end")]


def _log_axis(
    values: Sequence[float], start: float, end: float
) -> tuple[Callable[[float], float], list[float]]:
    """Where a value goes between `start` and `end`, and the powers of ten on the way."""
    low, high = math.log10(min(values) / 1.5), math.log10(max(values) * 1.5)
    ticks = [10.0**power for power in range(math.ceil(low), math.floor(high) + 1)]
    return lambda x: start + (math.log10(x) - low) / (high - low) * (end - start), ticks


@dataclass(frozen=True)
class _Page:
    profile: Profile
    #: For the kinds of step that take the most time.
    colours: dict[str, str]

    def colour(self, step: TimedStep) -> str:
        return self.colours.get(kind_of(step), _OTHERS)

    def mark(self, position: int, shape: str, **geometry: float) -> Markup:
        """A step in a chart: it tells about itself under the pointer, and leads to its row."""
        step = self.profile[position]
        hint = f"{position}: {step_title(step)}, {duration(step.seconds)}"
        drawn = tag(shape, tag("title", hint), fill=self.colour(step), **geometry)
        return tag("a", drawn, href=f"#step-{position}")

    def time_by_step(self) -> Markup:
        profile, floor = self.profile, 190
        longest = max(step.seconds for step in profile)
        pitch = (_WIDTH - _MARGIN) / len(profile)
        bars = []
        for at, step in enumerate(profile):
            x, height = _MARGIN + at * pitch, max(1, step.seconds / longest * (floor - 10))
            bars.append(
                self.mark(at, "rect", x=x, y=floor - height, width=0.85 * pitch, height=height)
            )
            if at % math.ceil(40 / pitch) == 0:
                middle = x + 0.42 * pitch
                bars.append(tag("text", str(at), x=middle, y=floor + 16, text_anchor="middle"))
        levels = [_level(floor - (floor - 10) * n, duration(longest * n)) for n in (0.5, 1)]
        shares = shares_by_kind(profile)
        entries = [(kind, shares.pop(kind), colour) for kind, colour in self.colours.items()]
        entries += [("others", sum(shares.values()), _OTHERS)] if shares else []
        legend = (
            tag("span", tag("i", style=f"background: {colour}"), f"{kind} {part:.0%}")
            for kind, part, colour in entries
        )
        return _section(
            "Time by step",
            "In the order in which they run, and coloured by kernel.",
            tag("div", legend, class_="legend"),
            _chart("Time by step", floor + 22, levels, bars),
        )

    def roofline(self) -> Markup:
        roofs, floor = self.profile.limits, 380
        steps = {at: x for at, x in enumerate(self.profile) if x.gflops and x.bytes}
        if roofs is None or not steps:
            return joined([])
        rates = {kind: rate / 1e9 for kind, rate in peaks(self.profile).items()}
        peak = max(rates.values())
        ridges = [peak * 1e9 / bandwidth for bandwidth in roofs.bandwidths.values()]
        intensities = [step.flops / step.bytes for step in steps.values()]
        across, x_ticks = _log_axis([*intensities, *ridges, 3 * max(ridges)], _MARGIN, _WIDTH)
        up, y_ticks = _log_axis([peak, peak / 20, *(x.gflops for x in steps.values())], floor, 10)

        grid: list[Content] = [_level(up(tick), f"{tick:g}") for tick in y_ticks]
        for tick in x_ticks:
            x = across(tick)
            grid.append(tag("line", x1=x, x2=x, y1=10, y2=floor, class_="grid"))
            grid.append(tag("text", f"{tick:g}", x=x, y=floor + 16, text_anchor="middle"))
        grid.append(tag("text", "FLOP per byte", x=_WIDTH, y=floor + 32, text_anchor="end"))
        grid.append(tag("text", "GFLOP/s", x=0, y=12))
        dots = [
            self.mark(
                at,
                "circle",
                cx=across(step.flops / step.bytes),
                cy=up(step.gflops),
                r=3 + 24 * math.sqrt(share(step.seconds, self.profile)),
                fill_opacity=0.7,
            )
            for at, step in sorted(steps.items(), key=lambda item: -item[1].seconds)
        ]
        return _section(
            "Roofline",
            "Each circle is a step, with its time as its area. The roofs are measured on this "
            "machine: multiply-adds, and reading a block of the given size.",
            _chart(
                "Roofline", floor + 38, grid, _roof_lines(roofs, rates, across, up, floor), dots
            ),
        )

    def graph(self, sources: Sequence[set[int]]) -> Markup:
        tracks = _tracks(sources)
        width = _TRACK * (max(tracks.values(), default=0) + 2)
        x = width - _TRACK

        def y(position: int) -> float:
            return _ROW * (position + 1.5)

        edges = []
        for reader, read in enumerate(sources):
            for source in sorted(read):
                aside, bend = -_TRACK * tracks.get(source, 0) * (reader > source + 1), _ROW / 2
                route = f"M{x} {y(source)} q{aside} 0 {aside} {bend} V{y(reader) - bend} "
                edges.append(tag("path", d=f"{route} q0 {bend} {-aside} {bend}", class_="edge"))
        marks = [self.mark(at, "circle", cx=x, cy=y(at), r=5) for at in range(len(sources))]
        height = _ROW * (len(sources) + 1)
        rails = tag("svg", edges, marks, width=width, height=height, role="img", aria_label="Graph")
        return _section(
            "Fused graph",
            "A line joins a step to those that read its result. A step covers one or more of the "
            "file's operators.",
            tag("div", rails, self.table(), class_="graph"),
        )

    def table(self) -> Markup:
        columns = {"step": 5, "runs": 21, "result": 14} | dict.fromkeys(TIMING_TITLES, 7)
        columns["covers"] = 100 - sum(columns.values())
        styles = ["number", "", "faint", *["number"] * len(TIMING_TITLES), "faint"]
        titles = zip(columns.items(), styles, strict=True)
        rows = [tag("tr", (tag("th", t, class_=s, style=f"width: {w}%") for (t, w), s in titles))]
        for at, step in enumerate(self.profile):
            cells = [
                *(str(at), step_title(step), shape_text(step.output_shape)),
                *timing_cells(step, self.profile),
                ", ".join(step.origin),
            ]
            styles[1] = "" if step.runs_on == "kernel" else "slow"
            row = (tag("td", c, class_=s, title=c) for c, s in zip(cells, styles, strict=True))
            rows.append(tag("tr", row, id=f"step-{at}"))
        return tag("table", rows)


def _roof_lines(
    roofs: Roofs,
    rates: dict[str, float],
    across: Callable[[float], float],
    up: Callable[[float], float],
    floor: int,
) -> Markup:
    parts = []
    for kind, rate in rates.items():
        start, level = across(rate * 1e9 / max(roofs.bandwidths.values())), up(rate)
        parts.append(tag("line", x1=start, x2=_WIDTH, y1=level, y2=level, class_="roof"))
        label = f"{kind}: {figure(rate)}"
        parts.append(tag("text", label, x=start + 4, y=level - 6))
    peak = max(rates.values())
    top = up(peak)
    drawn = 0.0
    for size, bandwidth in sorted(roofs.bandwidths.items(), reverse=True):
        if bandwidth < 1.3 * drawn:  # Its label would lie on that of the larger block.
            continue
        drawn = bandwidth
        ridge = peak * 1e9 / bandwidth
        run, rise = across(ridge / 10) - across(ridge), up(peak / 10) - top
        reach = min((_MARGIN - across(ridge)) / run, (floor - top) / rise)
        x, y = across(ridge) + run * reach, top + rise * reach
        parts.append(tag("line", x1=x, y1=y, x2=across(ridge), y2=top, class_="roof"))
        block = f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB"
        turn = f"rotate({math.degrees(math.atan(rise / run)):.1f} {x:.1f} {y:.1f})"
        label = f"{block}: {amount(bandwidth, 'B/s')}"
        parts.append(tag("text", label, x=x + 12, y=y - 4, transform=turn))
    return joined(parts)


def _tracks(sources: Sequence[set[int]]) -> dict[int, int]:
    """For each step that is read past the next one, a track that is free until its last reader."""
    last_reader = {source: reader for reader, read in enumerate(sources) for source in read}
    tracks: dict[int, int] = {}
    for source, reader in sorted(last_reader.items()):
        if reader > source + 1:
            taken = {track for other, track in tracks.items() if last_reader[other] > source}
            tracks[source] = min(set(range(1, len(taken) + 2)) - taken)
    return tracks
