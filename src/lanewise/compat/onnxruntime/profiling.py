"""A session's profile, in the Trace Event format and with ONNX Runtime's names."""

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from lanewise.compat.onnxruntime.devices import PROVIDER
from lanewise.runtime.steps import StepInfo

_MOST_EVENTS = 1_000_000


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin = time.time_ns(), time.perf_counter()
        self._name = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._path = Path(self._name).absolute()
        self._events: list[dict[str, Any]] = []

    @contextmanager
    def span(self, name: str, steps: Iterable[StepInfo] = ()) -> Iterator[None]:
        """Times a block, and lays the steps end to end from its start."""
        start = at = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        for index, step in enumerate(steps):
            # A step goes by the first of the file's nodes that it covers.
            operator, _, node = next(iter(step.origin), step.name).partition(" ")
            details = {"op_name": operator, "provider": PROVIDER, "node_index": str(index)}
            details |= {"step": step.name, "covers": ", ".join(step.origin)}
            label = f"{node[1:-1] or operator}_kernel_time"
            self._add("Node", label, at, step.seconds or 0.0, details)
            at += step.seconds or 0.0
        self._add("Session", name, start, seconds, {})

    def write(self) -> str:
        self._path.write_text(json.dumps(self._events), encoding="utf-8")
        return self._name

    def _add(self, kind: str, name: str, start: float, seconds: float, details: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            times = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            self._events.append(
                {"cat": kind, **place, **times, "ph": "X", "name": name, "args": details}
            )
