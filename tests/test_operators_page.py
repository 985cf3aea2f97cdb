import re
from pathlib import Path

import lanewise as lw

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"


def test_every_operator_is_described():
    named = set(re.findall(r"`@?(?:lw\.)?(\w+)[`(]", PAGE.read_text(encoding="utf-8")))
    for_models = {"custom_op", "export", "from_torch", "tune"}
    assert {name for name in lw.__all__ if name.islower()} - named <= for_models
