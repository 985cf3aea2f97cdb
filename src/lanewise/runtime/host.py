"""All that the walker and the pool ask of the program that they run in: CPython, or any other."""

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.runtime.program import record_of

#: Pointers to C functions.
#:
#: | function | does |
#: |---|---|
#: | `token = leave()` | lets the host's other threads go on during long work. The token is not 0 |
#: | `enter(token)` | ends that |
#: | `int poll()` | is called now and then inside the host, and ends the run if it is negative |
#: | `spawn(function, argument)` | starts a thread, if it can |
#: | `int park(signal, 1)` | sleeps until the signal is raised, and lowers it. 0 ends the thread |
#: | `wake(signal)` | raises it |
#: | `give_way()` | offers this core to another thread |
HOST = record_of("leave enter poll spawn park wake give_way")


@dataclass(frozen=True)
class Host:
    #: Of a `HOST` that is never freed.
    address: int
    #: Makes a signal that is lowered.
    new_signal: Callable[[], int]
