"""Chat templates, which come from the model's files and so run in Jinja's sandbox."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from lanewise.base.errors import ArgumentError, ModelError
from lanewise.base.extras import import_extra
from lanewise.base.forking import no_fork

#: Of trips through loops, calls and repeats together. A real template needs a few for a message.
_MOST_STEPS = 1 << 20


def rendered(template: str, messages: Any, variables: Mapping[str, Any]) -> str:
    """The prompt for the answer that follows `messages`, as `transformers` writes it."""
    try:  # Plain data has no methods for a template to call.
        given = json.loads(json.dumps({**variables, "messages": messages}))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"messages and variables must be plain data: {error}") from None
    usual = {"add_generation_prompt": True, "tools": None, "documents": None}
    import_extra("jinja2", "language")
    try:
        return str(_compiled(template).render(usual | given | {"_steps": _Steps()}))
    except ArgumentError:
        raise
    except Exception as error:  # A template can raise what any expression can.
        raise ModelError(f"the chat template fails: {type(error).__name__}: {error}") from None


class _Steps:
    _taken = 0

    def _take(self, count: int) -> None:
        self._taken += count
        if self._taken > _MOST_STEPS:
            raise OverflowError(f"it takes over {_MOST_STEPS:,} steps")


@lru_cache(8)
@no_fork()
def _compiled(template: str) -> Any:
    from jinja2 import nodes, pass_context, sandbox

    class Sandbox(sandbox.ImmutableSandboxedEnvironment):
        intercepted_binops = frozenset(("*", "**"))

        def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
            context["_steps"]._take(1)
            return super().call(context, function, *arguments, **options)

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            is_product = operator == "*" and type(left) is type(right)
            counts = (abs(x) for x in (left, right) if type(x) is int and not is_product)
            context["_steps"]._take(sum(counts))
            return super().call_binop(context, operator, left, right)

    @pass_context
    def counted(context: Any, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            context["_steps"]._take(1)
            yield item

    box = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    box.filters |= {"tojson": _as_json, "counted": counted}
    box.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda x: datetime.now().strftime(x),
    }
    # `generation` marks the answers for training, and has no effect on the text.
    tree = box.parse(re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template))
    for loop in tree.find_all(nodes.For):
        loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno)
    tree.set_environment(box)
    return box.from_string(tree)


def _as_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")
