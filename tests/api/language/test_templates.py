import pytest

import lanewise as lw
from lanewise.api.language.templates import rendered

MESSAGES = [{"role": "user", "content": "<é> {{ 1 }}"}, {"role": "assistant", "content": "b"}]


def test_what_real_templates_use():
    template = """{{ bos_token }}
{% for m in messages if m.content %}
    {% generation %}{{ m.content | tojson }} {{ loop.last }} {{ '-' * 2 }}{% endgeneration %}
    {% break %}
{% endfor %}
{% if add_generation_prompt and tools is none %}{{ strftime_now('%%') }}{% endif %}"""
    assert rendered(template, MESSAGES, {"bos_token": "<s>"}) == '<s>\n"<é> {{ 1 }}" False --%'
    with pytest.raises(lw.ArgumentError, match="refuses these messages: roles must alternate"):
        rendered("{{ raise_exception('roles must alternate') }}", MESSAGES, {})


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ strftime_now.__globals__.json }}",
        "{{ messages.clear() }}",
        "{% include 'pyproject.toml' %}",
        "{% set n = range(9999) | list %}{% for a in n %}{% for b in n %}{% endfor %}{% endfor %}",
        "{{ 'a' * 2 ** 40 }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% if %}",
    ],
)
def test_a_template_stays_in_its_sandbox(template):
    with pytest.raises(lw.ModelError, match="the chat template fails"):
        rendered(template, MESSAGES, {})
