"""Rebuilds a tokeniser from GGUF's list of tokens: byte-level BPE, or SentencePiece's BPE."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.base.extras import import_extra
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.vocabulary import Vocabulary, blaming_the_tokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class _Kind(IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


class _Splitting(NamedTuple):
    """A pre-tokeniser. The file has only its name."""

    #: Each cuts the words that those before it have left.
    patterns: tuple[str, ...]
    #: Whether a word that is a token is taken whole, and whether a text starts with a token.
    keeps_words: bool = False
    adds_start: bool = False
    #: Whether the text is normalised to NFC.
    composes: bool = False


def _words(letters: str, digits: str, after_signs: str = "") -> str:
    signs = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*"
    return "|".join([letters, digits, signs, r"\s*[\r\n]+|\s+(?!\S)|\s+"])


_ENDINGS, _LEAD = "'s|'t|'re|'ve|'m|'ll|'d", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LETTERS = rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+"
_CASED_LETTERS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
_LLAMA3 = _words(_LETTERS, r"\p{N}{1,3}")
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2": _Splitting((_GPT2,)),
        "default": _Splitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
        "smollm starcoder refact": _Splitting((r"\p{N}", _GPT2)),
        "llama-bpe llama3 llama-v3 falcon3": _Splitting((_LLAMA3,), True, True),
        "smaug-bpe dbrx": _Splitting((_LLAMA3,)),
        "qwen2 deepseek-r1-qwen": _Splitting((_words(_LETTERS, r"\p{N}"),), composes=True),
        "tekken pixtral": _Splitting((_words(_CASED_LETTERS, r"\p{N}", "/"),), True, True),
    }.items()
    for name in names.split()
}
#: A file names one end of text, but chat models also end their turns with these.
_ENDS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<end_of_turn>",
)
_SPACE = "\u2581"


def vocabulary_of(metadata: Fields) -> Vocabulary | None:
    own = Fields(metadata.values, "tokenizer.ggml.")
    if (model := own.get("model", str, "none")) in ("none", "no_vocab"):
        return None
    if model not in ("gpt2", "llama"):
        raise UnsupportedError(f"it needs the tokeniser {model!r}; lanewise has gpt2 and llama")
    library, texts = import_extra("tokenizers", "language"), own.list_of("tokens", str)
    kinds = _for_each_token(own, "token_type", _Kind.NORMAL.value, len(texts))
    unused = _Kind.UNUSED.value
    numbers = {text: n for n, text in enumerate(texts) if kinds[n] != unused}
    usual = {"unknown": 0, "bos": 1, "eos": 2} if model == "llama" else {}
    named = {
        role: number
        for role in ("unknown", "bos", "eos", "eot", "eom")
        if (number := own.count(f"{role}_token_id", usual.get(role, len(texts)), 0)) < len(texts)
    }
    with blaming_the_tokenizer():
        if model == "gpt2":
            splitting = _splitting(own.get("pre", str, "default"))
            tokenizer, adds_start = (
                _byte_level(library, own, numbers, splitting),
                splitting.adds_start,
            )
        else:
            tokenizer, adds_start = _sentence_piece(library, own, numbers, kinds), True
        whole = {_Kind.UNKNOWN: True, _Kind.CONTROL: True, _Kind.USER_DEFINED: False}
        tokenizer.add_tokens(
            [
                library.AddedToken(text, special=whole[kind], normalized=False)
                for text, kind in zip(texts, kinds, strict=True)
                if kind in whole
            ]
        )
        if own.get("add_bos_token", bool, adds_start) and "bos" in named:
            start = {"id": "start", "ids": [named["bos"]], "tokens": [texts[named["bos"]]]}
            processor = library.processors.TemplateProcessing("start $A", special_tokens=[start])
            tokenizer.post_processor = processor
    ends = [*map(named.get, ("eos", "eot", "eom")), *map(numbers.get, _ENDS)]
    return Vocabulary(
        tokenizer,
        frozenset(number for number in ends if number is not None),
        metadata.get("tokenizer.chat_template", str, "") or None,
        {f"{role}_token": texts[named[role]] for role in named.keys() & {"bos", "eos"}},
    )


def _for_each_token(own: Fields, name: str, default: float, count: int) -> list[Any]:
    values = own.list_of(name, int, float, default=[default] * count)
    if len(values) != count:
        raise ModelError(f"its tokeniser has {count:,} tokens, but {len(values):,} of {name}")
    return values


def _splitting(name: str) -> _Splitting:
    if name not in _SPLITTINGS:
        known = ", ".join(_SPLITTINGS)
        raise UnsupportedError(f"it needs the pre-tokeniser {name!r}; lanewise has {known}")
    return _SPLITTINGS[name]


def _byte_level(
    library: Any, own: Fields, numbers: dict[str, int], splitting: _Splitting
) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in own.list_of("merges", str, default=[])]
    model = library.models.BPE(numbers, merges, ignore_merges=splitting.keeps_words)
    tokenizer: Tokenizer = library.Tokenizer(model)
    steps = library.pre_tokenizers
    cuts = [steps.Split(library.Regex(pattern), "isolated") for pattern in splitting.patterns]
    as_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = steps.Sequence([*cuts, as_bytes])
    tokenizer.decoder = library.decoders.ByteLevel()
    if splitting.composes:
        tokenizer.normalizer = library.normalizers.NFC()
    return tokenizer


def _sentence_piece(
    library: Any, own: Fields, numbers: dict[str, int], kinds: list[int]
) -> Tokenizer:
    """SentencePiece joins the neighbours that make the piece with the best score. So each way to
    cut a piece in two is a merge, whose rank is that of the piece."""
    scores, normal = _for_each_token(own, "scores", 0.0, len(kinds)), _Kind.NORMAL.value
    pieces = [text for text, number in numbers.items() if kinds[number] == normal]
    pieces.sort(key=lambda text: -scores[numbers[text]])
    merges = [
        (left, right)
        for piece in pieces
        for at in range(1, len(piece))
        if (left := piece[:at]) in numbers and (right := piece[at:]) in numbers
    ]
    unknown = next((text for text, n in numbers.items() if kinds[n] == _Kind.UNKNOWN), None)
    options = {"unk_token": unknown} if unknown else {}
    model = library.models.BPE(numbers, merges, byte_fallback=True, fuse_unk=True, **options)
    tokenizer: Tokenizer = library.Tokenizer(model)
    normalizers, decoders = library.normalizers, library.decoders
    before = [normalizers.Replace(" ", _SPACE)]
    after = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if own.get("add_space_prefix", bool, True):
        before.append(normalizers.Prepend(_SPACE))
        after.append(decoders.Strip(" ", 1))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(before), decoders.Sequence(after)
    return tokenizer
