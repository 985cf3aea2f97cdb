"""Generated model files give what the runtime of their format gives.

`python -m tests.generated` runs many more.
"""

from contextlib import suppress

import pytest

from tests.generated.comparing import RuntimeRefusesError
from tests.support import examples

FORMATS = ["onnx", "tflite"]
_SHARE = 10
_QUICK_SHARES, _SLOW_SHARES = examples(3), examples(17)


def check_share(format_name, share):
    check = pytest.importorskip(f"tests.generated.{format_name}.checking").check
    agreed = 0
    for seed in range(share * _SHARE, (share + 1) * _SHARE):
        with suppress(RuntimeRefusesError):
            check(seed)
            agreed += 1
    assert agreed >= _SHARE // 2, "the runtime refuses most of the files"


@pytest.mark.parametrize("share", range(_QUICK_SHARES))
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_few_files(format_name, share):
    check_share(format_name, share)


@pytest.mark.slow
@pytest.mark.parametrize("share", range(_QUICK_SHARES, _QUICK_SHARES + _SLOW_SHARES))
@pytest.mark.parametrize("format_name", FORMATS)
def test_more_files(format_name, share):
    check_share(format_name, share)
