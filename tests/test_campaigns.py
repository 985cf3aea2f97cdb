"""A seed that ends its process is reported, and the seeds after it still run."""

import os
import signal

import pytest

from tests.campaigns import Death, campaign
from tests.processes import forks, on_linux


def ending(seed):
    if seed in (1, 2):
        signal.raise_signal([signal.SIGKILL, signal.SIGPROF][seed - 1])
    if seed == 4:
        os._exit(3)
    return -seed


@on_linux
@forks
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_campaign_outlives_its_children(jobs):
    deaths = {1: Death("SIGKILL"), 2: Death("hangs"), 4: Death("exits with 3")}
    assert dict(campaign(ending, range(6), jobs)) == {0: 0, 3: -3, 5: -5} | deaths
