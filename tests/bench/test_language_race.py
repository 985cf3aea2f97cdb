import pytest

import lanewise as lw
from lanewise.bench.language_race import race_language_model
from lanewise.bench.race import Conditions


def test_a_token_reads_the_weights_and_the_cache(tiny_model):
    on = Conditions(warmup=1, repeats=1, against=())
    prompt, decoding = race_language_model([str(tiny_model())], [20], None, on)
    weights = (tiny_model() / "model.safetensors").stat().st_size
    cache = 2 * 2 * 32 * 4 * (20 + 8)
    assert (prompt.work.elements, decoding.work.elements) == (20, 16)
    assert (list(decoding.timings), decoding.lead) == (["lanewise", "memory"], None)
    assert decoding.work.bytes / 16 == pytest.approx(weights + cache, rel=0.01)
    with pytest.raises(lw.ArgumentError, match=r"llama\.cpp needs a \.gguf file"):
        race_language_model([str(tiny_model())], [20], None, Conditions(against=("llama.cpp",)))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gemma3_text"])
def test_llama_cpp_takes_part_and_agrees(tiny_model, family):
    pytest.importorskip("llama_cpp")
    on = Conditions(warmup=1, repeats=1)
    for race in race_language_model([str(tiny_model(family, "F32"))], [20], None, on):
        assert (race.problems, race.rivals) == ({}, ("llama.cpp", "llama.cpp-flash"))
