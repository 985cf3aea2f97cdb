"""No command writes over a user's data in silence."""

from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run colours.tflite red.png -o ./red.png", "also uses"),
        ("run colours.tflite image=red.png -o red.png", "also uses"),
        ("run colours.tflite red.png -o link.png", "also uses"),
        ("run colours.tflite in.npz -o in.npz", "also uses"),
        ("run colours.tflite red.png -o folder.png", "not a regular file"),
        ("profile colours.tflite --html colours.tflite", "also uses"),
        ("profile colours.tflite --html both --trace both", "also uses"),
        ("profile colours.tflite --html red.png", "holds something else"),
        ("profile colours.tflite --trace colours.txt", "holds something else"),
        ("bench colours.tflite -o rows.jsonl", "holds something else"),
    ],
)
def test_an_output_is_refused_where_it_would_destroy_data(lanewise, arguments, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}

    np.savez("in.npz", np.zeros((1, 8, 8, 3)))
    Path("link.png").hardlink_to("red.png")
    Path("folder.png").mkdir()
    Path("rows.jsonl").write_text('{"file": "red.png"}\n')
    before = contents()
    assert cause in lanewise.error(*arguments.split())
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "run colours.tflite red.png -o out.png",
        "profile colours.tflite --target reference --repeats 1 --html out",
        "profile colours.tflite --target reference --repeats 1 --trace out",
        "bench colours.tflite --against none --no-check --repeats 1 -o out",
    ],
)
def test_an_earlier_output_is_replaced_with_a_remark(lanewise, arguments):
    first, second = (lanewise.attempt(*arguments.split()) for _ in range(2))
    assert (first.status, second.status) == (0, 0)
    assert ["replaced the earlier out" in x.err for x in (first, second)] == [False, True]
