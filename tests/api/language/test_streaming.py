import pytest
from tokenizers import Tokenizer

from lanewise.api.language.streaming import TextStream

TEXT = " fox: Привет 🙂🙂 é\n the 日本語 dogs"


@pytest.fixture(params=["llama", "mistral"])
def pieces(request, tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model(request.param) / "tokenizer.json"))

    def stream(before, text, stops=(), cut=None):
        known, tokens = (tokenizer.encode(x).ids for x in (before, before + text))
        assert tokens[: len(known)] == known
        texts, found = TextStream(tokenizer.decode, known, stops), []
        for token in tokens[len(known) : cut]:
            if not texts.has_stopped:
                found.append(texts.add(token))
        return [*filter(None, [*found, texts.finish()])]

    return stream


@pytest.mark.parametrize("before", ["7", "Ж", "7<|im_end|>7"])
@pytest.mark.parametrize("text", [TEXT, "Ж🦊"])
def test_pieces_are_whole_characters_that_join_to_the_text(pieces, before, text):
    found = pieces(before, text)
    assert ("".join(found), len(found) > 1) == (text, True)


def test_a_character_that_is_cut_off_is_left_out(pieces):
    assert pieces("7", "Ж🦊", cut=-1) == ["Ж"]


@pytest.mark.parametrize(
    ("stops", "expected"),
    [(["ет 🙂"], " fox: Прив"), (["dogs", "ox"], " f"), (["🙂🙂🙂", "dogs!"], TEXT), ([" "], "")],
)
def test_nothing_of_a_stop_string_is_shown(pieces, stops, expected):
    assert "".join(pieces("7", TEXT, stops)) == expected
