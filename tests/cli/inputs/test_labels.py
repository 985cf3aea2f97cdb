from pathlib import Path

import pytest

import lanewise as lw
from lanewise.cli.inputs.labels import parse_labels, read_labels

NAMES = {0: "tench, Tinca tinca", 1: "café", 2: "Boeing 747", 3: "hen"}
PLAIN = "tench, Tinca tinca\ncafé\nBoeing 747\nhen\n"


def rows(pattern, order=(0, 1, 2, 3), first=0):
    return "".join(pattern.format(i=i + first, name=NAMES[i]) + "\n" for i in order)


def items(pattern):
    return rows(pattern + ",").rstrip(",\n")


SPELLINGS = {
    "plain": PLAIN,
    "no last newline": PLAIN.rstrip(),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n"),
    "padded": rows("  {name}\t"),
    "quoted": rows('"{name}"'),
    "heading": "Label\n" + PLAIN,
    "one line": '"tench, Tinca tinca",café,Boeing 747,hen',
    "numbered": rows("{i} {name}"),
    "shuffled": rows("{i}  {name}", (2, 0, 3, 1)),
    "colon": rows("{i}:{name}", (3, 2, 1, 0)),
    "from one": rows("{i}. {name}", first=1),
    "number last": rows("{name} {i}", (1, 0, 3, 2)),
    "tabs": rows("{i}\t{name}", (1, 3, 2, 0)),
    "csv": rows('{i},"{name}"', (1, 3, 2, 0)),
    "csv unquoted": rows("{i},{name}"),
    "csv number last": rows('"{name}",{i}', (1, 3, 2, 0)),
    "csv heading": "index,mid,display_name\n" + rows('{i},/m/0{i}x,"{name}"', (3, 0, 1, 2)),
    "csv names first": "Label;Count;ID\n" + rows("{name};7;{i}", (3, 0, 1, 2)),
    "csv without numbers": "wnid,name\n" + rows('n0{i},"{name}"'),
    "csv unknown heading": "Nummer;Bezeichnung;\n" + rows("{i};{name};") + ";;\n",
    "csv empty column": rows('{i}.0,,"{name}"'),
    "savetxt": rows("{i:e} {name}"),
    "json list": "[" + items('"{name}"') + "]",
    "json by number": "{" + items('"{i}": "{name}"') + "}",
    "json by name": "{" + items('"{name}": {i}') + "}",
    "keras": "{" + items('"{i}": ["n0{i}", "{name}"]') + "}",
    "config": '{"model_type": "vit", "id2label": {' + items('"{i}": "{name}"') + "}}",
    "objects": '{"categories": [' + items('{{"id": {i}, "name": "{name}"}}') + "]}",
    "json lines": rows('{{"id": {i}, "label": "{name}"}}', (2, 1, 0, 3)),
    "python": "{" + rows("{i}: '{name}',") + "}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_in_every_encoding_gives_the_same_names(spelling, tmp_path):
    path = tmp_path / "labels"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for newline in ("\n", "\r\n", "\r"):
            path.write_text(SPELLINGS[spelling], encoding, newline=newline)
            assert read_labels(path).for_classes(4)[0] == NAMES, (encoding, newline)


@pytest.mark.parametrize(
    ("name", "encoding"), [("café", "cp1252"), ("кот", "cp1251"), ("猫", "gbk")]
)
def test_another_encoding_can_be_named(name, encoding, lanewise):
    Path("colours.txt").write_text(f"{name}\ngreen\nblue", encoding)
    run = ("run", "colours.tflite", "red.png", "--labels", "colours.txt", "--encoding")
    assert lanewise.json(*run, encoding)["classes"][0]["label"] == name
    assert "no encoding 'morse'" in lanewise.error(*run, "morse")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cat\ndog", ["background", "cat", "dog"]),
        ("1 cat\n2 dog", ["background", "cat", "dog"]),
        ("0 cat\n1 dog", ["background", "cat", "dog"]),
        ("__background__\ncat\ndog", ["cat", "dog"]),
        ("0 background\n2 dog\n1 cat", ["cat", "dog"]),
        ("background\ncat\ndog", ["background", "cat", "dog"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("20 km/h\n30 km/h\nstop", ["20 km/h", "30 km/h", "stop"]),
        ("class 1\nclass 2", ["class 1", "class 2"]),
        *(
            ("\n".join(names), names)
            for names in (
                ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
                ["5 stars", "4 stars", "3 stars", "2 stars", "1 star"],
                ["0 stars", "1 star"],
                ["1 Stern", "2 Sterne", "3 Sterne"],
                ["studio", "1 bedroom", "2 bedrooms"],
                ["0 km/h", "30 km/h", "50 km/h"],
                ["level 1", "level 2", "boss 3"],
                ["# of legs", "1.0 mm", "'tis"],
            )
        ),
        ("2 crane\n0 hen\n1 crane\n3 owl", ["hen", "crane", "crane", "owl"]),
        ("2 N/A\n0 N/A\n1 cat", ["N/A", "cat", "N/A"]),
        ("1: star\n0: stars", ["stars", "star"]),
        ("[PAD]\n[UNK]\nthe", ["[PAD]", "[UNK]", "the"]),
        ("name\nage\nplace", ["name", "age", "place"]),
        ("cat\n\ndog", ["cat", None, "dog"]),
        ("0 cat\n2 dog", ["cat", None, "dog"]),
    ],
)
def test_labels_are_lined_up_with_the_scores(text, names):
    found, _ = parse_labels(text, "labels").for_classes(len(names))
    assert [found.get(index) for index in range(len(names))] == names


@pytest.mark.parametrize("text", ["cat\ndog", "???\ncat\ndog", "1 cat\n2 dog", "1 dog\n0 cat"])
def test_a_detector_counts_from_its_first_real_class(text):
    assert parse_labels(text, "labels").for_objects()[0] == {0: "cat", 1: "dog"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n \n", "no labels"),
        (b"0,\n1,\n2,\n", "no labels"),
        (b"0,cat\0\n1,dog\n2,fox\n", "not text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\0", "not text"),
        ("cat\ncafé\nhen".encode("cp1252"), "line 2 is not text in UTF-8.*--encoding"),
        ("猫\n狗\n鸟".encode("gbk"), "is not text in UTF-8"),
        (b"My classes\n0 cat\n1 dog\n2 hen", "line 1 has no number"),
        (b"0 cat\n1 dog\n1 hen", "line 3 makes 1 'hen', but it was 'dog'"),
        (b"0 cat\ndog\n2 hen", "line 2 has no number"),
        (b'["cat", "dog"', "JSON is damaged"),
        (b'{"0": "cat", "0": "dog"}', "key '0' is both"),
        (b'{"cat": "dog"}', "expected a list"),
        (b"[" * 100_000, "JSON is damaged"),
        (b"cat\ndog\nhen\nfox\nowl", "has 5 labels .* gives 3 scores"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(content, cause, tmp_path):
    path = tmp_path / "mine.txt"
    path.write_bytes(content)
    with pytest.raises(lw.ArgumentError, match=f"mine.txt.*{cause}"):
        read_labels(path).for_classes(3)
