import io

import pytest

import lanewise as lw
from lanewise.cli.terminal import write_prose


@pytest.fixture
def answers(monkeypatch):
    """Put in the pieces of each answer. The prompts take their place."""

    def generate(self, prompt, **options):
        at = next(at for at, x in enumerate(script) if isinstance(x, tuple))
        pieces, script[at] = script[at], [x["content"] for x in prompt]
        for piece in pieces:
            if piece is KeyboardInterrupt:
                raise piece
            yield piece

    script = []
    monkeypatch.setattr(lw.LanguageModel, "generate", generate)
    return script


def test_one_answer(lanewise, tiny_model, capsys):
    file, question = tiny_model("llama", "Q8_0"), [{"role": "user", "content": "The fox?"}]
    outcome = lanewise.attempt("chat", file, "The fox?", "--seed", 1, "--max-tokens", 8)
    text = "".join(lw.LanguageModel(file).generate(question, 8, seed=1))
    write_prose(text + "\n")
    assert outcome.out == capsys.readouterr().out != "\n"
    assert (outcome.status, outcome.err) == (0, "[the answer has reached --max-tokens]\n")
    assert "don't fit the context of 4" in lanewise.error("chat", file, "The fox?", "--context", 4)


def test_ctrl_c_ends_an_answer_and_not_the_chat(lanewise, tiny_model, answers, monkeypatch):
    answers += [("a", KeyboardInterrupt, "b"), ("c",), ("d",)]
    monkeypatch.setattr("sys.stdin", io.StringIO("one\n\ntwo\n/clear\nthree\n"))
    assert lanewise("chat", tiny_model(), "--system", "s") == "a\nc\nd\n"
    assert answers == [["s", "one"], ["s", "one", "a", "two"], ["s", "three"]]


def test_an_answer_stays_text(lanewise, tiny_model, answers):
    answers.append(
        ("\x1b", "[2J\r\x9b\u202e [b]a\tb\n\U0001f9d1\u200d\U0001f680"),
    )
    expected = "\\x1b[2J\\r\\x9b\\u202e [b]a\tb\n\U0001f9d1\u200d\U0001f680\n"
    assert lanewise("chat", tiny_model(), "go") == expected
