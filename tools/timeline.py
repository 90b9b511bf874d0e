#!/usr/bin/env python3
"""Reads what `verbena run --trace` writes. As a command, it draws a piece of one as SVG.

Usage: timeline.py TRACE FIRST_MESSAGE MESSAGES > docs/trace.svg
"""

import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

WIDTH, MARGIN, ROW = 960, 20, 150
COLOURS = {"post": "#1f6fb2", "receive": "#c2571a", "completion": "#2e7d32"}


def track_of(event: Event) -> tuple[int, int]:
    return event["pid"], event["tid"]


class Timeline:
    def __init__(self, path: Path) -> None:
        document = json.loads(path.read_text())
        self.is_complete: bool = document["otherData"]["complete"]
        self.events: list[Event] = document["traceEvents"]
        self.slices = [event for event in self.events if event["ph"] == "X"]
        names = [event for event in self.events if event["ph"] == "M"]
        self.programs = {e["pid"]: e["args"]["name"] for e in names if e["name"] == "process_name"}
        self.tracks = {track_of(e): e["args"]["name"] for e in names if e["name"] == "thread_name"}

    def of(self, category: str) -> list[Event]:
        return [event for event in self.slices if event["cat"] == category]

    def arrows(self) -> list[tuple[Event, Event]]:
        """The post and the receive at the ends of each arrow."""
        ends = {}
        for phase, category in ("s", "post"), ("f", "receive"):
            at = {(track_of(event), event["ts"]): event for event in self.of(category)}
            ends[phase] = {
                event["id"]: at[track_of(event), event["ts"]]
                for event in self.events
                if event["ph"] == phase
            }
        if ends["s"].keys() != ends["f"].keys():
            raise ValueError("an arrow has only one end")
        return [(ends["s"][arrow], receive) for arrow, receive in ends["f"].items()]


def draw(timeline: Timeline, arrows: list[tuple[Event, Event]]) -> Iterator[str]:
    start, end = arrows[0][0]["ts"], arrows[-1][1]["ts"] + arrows[-1][1]["dur"]
    tracks = sorted({track_of(event) for arrow in arrows for event in arrow})
    height = ROW * len(tracks) + MARGIN

    def x(time: float) -> float:
        return float(2 * MARGIN + (time - start) / (end - start) * (WIDTH - 5 * MARGIN))

    def y(event: Event) -> int:
        """The first track has its labels above it and the others below, clear of the arrows."""
        row = tracks.index(track_of(event))
        return ROW * row + (ROW - 45 if row == 0 else 30)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
        '<marker id="head" markerWidth="8" markerHeight="8" refX="7" refY="4" orient="auto">'
        '<path d="M0 1L7 4L0 7z"/></marker>'
    )
    for row, track in enumerate(tracks):
        name = escape(f"{timeline.programs[track[0]]} {track[0]}: {timeline.tracks[track]}")
        top = y({"pid": track[0], "tid": track[1]})
        yield f'<rect y="{top - 3}" width="{WIDTH}" height="22" fill="#eef1f4"/>'
        yield f'<text x="6" y="{top + 112 if row else 16}" font-weight="bold">{name}</text>'
    last_label = dict.fromkeys(tracks, 0.0)
    for event in timeline.slices:
        if track_of(event) not in tracks or not start <= event["ts"] < end:
            continue
        left, colour = x(event["ts"]), COLOURS.get(event["cat"], "#777")
        width = max(min(x(event["ts"] + event["dur"]), WIDTH) - left, 1)
        label = last_label[track_of(event)] = max(left + 4, last_label[track_of(event)] + 15)
        shift, angle = (-8, -60) if track_of(event) == tracks[0] else (26, 60)
        yield (
            f'<g fill="{colour}" transform="translate({left:.1f} {y(event)})">'
            f'<rect width="{width:.1f}" height="16"/>'
            f'<text transform="translate({label - left:.1f} {shift}) rotate({angle})">'
            f"{escape(event['name'])}</text></g>"
        )
    for post, receive in arrows:
        leaves = 16 if y(post) < y(receive) else 0
        yield (
            f'<path d="M{x(post["ts"]):.1f} {y(post) + leaves}L{x(receive["ts"]):.1f} '
            f'{y(receive) + 16 - leaves}" stroke="#000" marker-end="url(#head)"/>'
        )
    yield (
        f'<text x="{WIDTH - 6}" y="{height - 8}" text-anchor="end">'
        f"{end - start:.1f} microseconds in all</text></svg>"
    )


if __name__ == "__main__":
    loaded = Timeline(Path(sys.argv[1]))
    print("\n".join(draw(loaded, loaded.arrows()[int(sys.argv[2]) :][: int(sys.argv[3])])))
