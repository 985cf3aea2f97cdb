import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import lanewise as lw
from lanewise.api.language import programs
from lanewise.api.language.context import Context
from lanewise.formats.language.weights import quantized
from tests.formats.language import tiny
from tests.formats.language.converting import Type

QUESTION = [{"role": "user", "content": "The quick fox?"}]


@pytest.fixture
def lm(tiny_model):
    return lw.LanguageModel(tiny_model(), context=96)


@pytest.fixture
def reads(monkeypatch):
    """The number of tokens in each call of the decoder."""
    counts, extend = [], Context.extend
    monkeypatch.setattr(Context, "extend", lambda x, y: counts.append(len(y)) or extend(x, y))
    return counts


def text_of(lm, prompt, **options):
    return "".join(lm.generate(prompt, **{"max_tokens": 20, "temperature": 0} | options))


def test_greedy_text_is_that_of_the_likeliest_tokens(lm):
    tokens = [int(lm.feed(lm.encode(QUESTION)).argmax())]
    while len(tokens) < 20:
        tokens.append(int(lm.feed(tokens[-1:]).argmax()))
    assert text_of(lm, QUESTION) == lm.decode(tokens).rstrip("\ufffd") != ""
    assert lm.finish_reason == "max_tokens"


def test_a_seed_repeats_an_answer(lm):
    texts = [text_of(lm, "The", temperature=1, seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_an_answer_ends_at_a_stop_string_an_end_token_or_the_contexts_end(lm, monkeypatch):
    whole = text_of(lm, "The")
    assert text_of(lm, "The", stop=whole[-2:]) == whole[: whole.index(whole[-2:])]
    assert lm.finish_reason == "stop"
    text_of(lm, [7] * 90)
    assert (lm.finish_reason, len(lm.tokens)) == ("context", 96)
    monkeypatch.setattr(Context, "extend", lambda *_: np.eye(tiny.TOKENS)[4])
    assert (text_of(lm, "The"), lm.finish_reason) == ("", "end")


def test_a_conversation_reads_only_what_is_new(lm, reads):
    more = [*QUESTION, {"role": "assistant", "content": "The dogs"}, *QUESTION]
    text_of(lm, QUESTION, max_tokens=3)
    reused = text_of(lm, more, max_tokens=3)
    first, second = len(lm.encode(QUESTION)), len(lm.encode(more))
    assert reads == [first, 1, 1, second - first, 1, 1]
    lm.reset()
    assert text_of(lm, more, max_tokens=3) == reused


def test_a_message_may_come_in_parts_of_text(lm):
    parts = [{"type": "text", "text": text} for text in ("The quick ", "fox?")]
    assert lm.encode([{"role": "user", "content": parts}]) == lm.encode(QUESTION)
    with pytest.raises(lw.ArgumentError, match="only text"):
        lm.encode([{"role": "user", "content": [*parts, {"type": "image", "url": "fox.png"}]}])


def test_answers_that_share_a_model_dont_disturb_each_other(lm):
    prompts = ["The quick", "The lazy", "12345"]
    alone = [text_of(lm, prompt) for prompt in prompts]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: text_of(lm, prompt), prompts)) == alone
    answer = lm.generate(prompts[0], 20, 0)
    assert "".join(piece for piece in answer if lm.feed([9]).size) == alone[0]


def test_feeding_in_any_pieces_or_threads_gives_the_same(lm, tiny_model):
    whole = lm.feed(np.arange(50))
    assert (whole.dtype, whole.shape, lm.tokens) == (np.float32, (tiny.TOKENS,), [*range(50)])
    lm.reset(keep=30)
    assert_allclose([lm.feed([n]) for n in range(30, 50)][-1], whole, atol=1e-4)
    for threads in (1, 3):
        assert_array_equal(lw.LanguageModel(tiny_model(), threads).feed(range(50)), whole)


def test_a_prompt_past_the_context_is_an_error_that_changes_nothing(lm):
    lm.feed([7] * 90)
    with pytest.raises(lw.ArgumentError, match="97 tokens don't fit the context of 96"):
        lm.feed([7] * 7)
    with pytest.raises(lw.ArgumentError, match="don't fit the context"):
        lm.generate(tiny.TEXT * 9)
    assert lm.tokens == [7] * 90


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_or_messages": x}
        for x in (
            [],
            [-1],
            [tiny.TOKENS],
            [1.0],
            [[1]],
            5,
            b"a",
            "\ud800",
            ["a"],
            [{"role": "user"}],
        )
    ]
    + [{"max_tokens": -1}, {"temperature": np.nan}, {"top_k": 0.5}, {"top_p": 2}, {"seed": -1}]
    + [{"stop": [""]}, {"stop": 3}],
    ids=repr,
)
def test_wrong_arguments_are_refused_at_the_call(tiny_model, options):
    lm = lw.LanguageModel(tiny_model(), target="reference")
    with pytest.raises(lw.ArgumentError):
        lm.generate(**{"prompt_or_messages": "The"} | options)


@pytest.mark.parametrize(("weights", "kind"), [("8-bit", "Q8_0"), ("4-bit", "Q4_0")])
def test_quantising_on_loading_leaves_8_bits_to_the_output(tiny_model, tmp_path, weights, kind):
    tensors = load_file(tiny_model() / "model.safetensors")
    for name in (name for name, x in tensors.items() if x.ndim == 2):
        own = "Q8_0" if "embed" in name else kind
        tensors[name] = gguf.dequantize(quantized(tensors[name], own), Type[own])
    save_file(tensors, tiny.checkpoint(tmp_path) / "model.safetensors")
    small = lw.LanguageModel(tiny_model(), weights=weights, target="reference")
    expected = lw.LanguageModel(tmp_path, target="reference").feed(range(30))
    assert_allclose(small.feed(range(30)), expected, atol=1e-2)  # Its cache is float16.
    with pytest.raises(lw.ArgumentError, match="quantised already"):
        lw.LanguageModel(tiny_model("llama", "Q4_0"), weights=weights)


def test_programs_are_cached_in_parts_for_any_context(lm, tiny_model, tmp_path, monkeypatch):
    def load(**options):
        built.clear()
        return lw.LanguageModel(folder, **options).feed(range(9)), len(built)

    built, compile = [], programs.compile
    monkeypatch.setattr(programs, "compile", lambda *x: built.append(x) or compile(*x))
    monkeypatch.setattr(programs, "_PROGRAM_BYTES", 1)
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path / "cache"))
    folder, expected = shutil.copytree(tiny_model(), tmp_path / "model"), lm.feed(range(9))
    (cold, count), (warm, none) = load(), load(context=9)
    assert (count, none) == (3, 0)
    assert_allclose([cold, warm], [expected] * 2, atol=1e-5)
    for change in ({"rope_theta": 9.0}, {"dtype": "float32", "vocab_size": tiny.TOKENS + 1}):
        tiny.checkpoint(folder, **change)
        assert load()[1] == 3

    entries = set(tmp_path.glob("cache/models/*"))
    monkeypatch.setattr(programs, "_GROWTH", 1e6)
    with pytest.warns(RuntimeWarning, match="LANEWISE_CACHE_MB"):
        load(weights="8-bit", target="reference")
    assert set(tmp_path.glob("cache/models/*")) == entries


@pytest.mark.slow
def test_smollm2_answers_a_question(smollm2):
    lm = lw.LanguageModel(smollm2, weights="8-bit")
    answer = text_of(lm, [{"role": "user", "content": "What is the capital of France?"}])
    assert (answer, lm.finish_reason) == ("The capital of France is Paris.", "end")
