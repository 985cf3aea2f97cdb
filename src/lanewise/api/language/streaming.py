"""Turns tokens into text as they come: in whole characters, and up to a stop string."""

from collections.abc import Callable, Sequence

#: What part of a character decodes to.
_BROKEN = "\ufffd"
_LONGEST_CHARACTER = 4


class TextStream:
    """A token's text depends on its neighbours, so it is decoded together with the piece before."""

    def __init__(
        self, decode: Callable[[Sequence[int]], str], before: list[int], stops: Sequence[str]
    ) -> None:
        self._decode, self._stops = decode, stops
        endings = (before[-count:] for count in range(1, _LONGEST_CHARACTER + 1))
        self._shown = next((x for x in endings if not decode(x).startswith(_BROKEN)), [])
        self._waiting: list[int] = []
        #: Text that may turn out to be the start of a stop string.
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        """The text that is now certain, which may be none."""
        self._waiting.append(token)
        text = self._waiting_text()
        if not text or text.endswith(_BROKEN):
            return ""
        self._shown, self._waiting = self._waiting, []
        text = self._up_to_a_stop(self._held + text)
        starts = (
            at for at in range(len(text)) if any(x.startswith(text[at:]) for x in self._stops)
        )
        certain = len(text) if self.has_stopped else next(starts, len(text))
        self._held = text[certain:]
        return text[:certain]

    def finish(self) -> str:
        """What is left, without a character that was only begun."""
        return self._up_to_a_stop(self._held + self._waiting_text().rstrip(_BROKEN))

    def _waiting_text(self) -> str:
        shown, text = self._decode(self._shown), self._decode(self._shown + self._waiting)
        # One wrong byte makes SentencePiece give up on the good ones before it.
        return text[len(shown) :] if text.startswith(shown) else self._decode(self._waiting)

    def _up_to_a_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stops if stop in text]
        self.has_stopped |= bool(found)
        return text[: min(found, default=None)]
