"""Choosing a target, and the targets that this CPU can only simulate."""

from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise import arena
from lanewise.lang import host
from lanewise.lang.families import FAMILIES, target_for
from lanewise.lang.host import cache_sizes, find_target
from lanewise.lang.isa import x86
from lanewise.llvm import code, selfcheck
from tests.support import TARGETS

SIMULATED = ["simulated-avx512", "simulated-neon", "simulated-neon-dotprod"]
on_x86 = pytest.mark.skipif("avx2" not in TARGETS, reason="needs AVX2")


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - set(TARGETS)))
def test_a_target_that_this_cpu_lacks_is_an_error(name):
    with pytest.raises(lw.ArgumentError, match="needs instructions that this CPU lacks"):
        lw.configure(target=name)


def test_code_for_other_features_has_another_name():
    unit, triple = code.Routine(selfcheck.compare_instructions), "x86_64-unknown-linux-gnu"
    names = ("avx512", "avx512-avx512vnni", "avx2", "avx2-avxvnni")
    assert len({code._symbol(unit, target_for(name, triple)) for name in names}) == len(names)


@pytest.mark.parametrize(("capabilities", "expected"), [(1 << 20, True), (~(1 << 20), False)])
def test_linux_tells_whether_arm_has_dot_products(monkeypatch, capabilities, expected):
    class Library:
        getauxval = staticmethod(lambda key: capabilities if key.value == 16 else 0)

    monkeypatch.setattr(host.sys, "platform", "linux")
    monkeypatch.setattr(host.ctypes, "CDLL", lambda name: Library)
    assert host._has_dot_products() is expected


def test_cache_sizes_are_those_of_data(tmp_path):
    caches = [("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "")]
    for number, values in enumerate(caches):
        (tmp_path / f"index{number}").mkdir()
        for name, value in zip(("level", "type", "size"), values, strict=True):
            (tmp_path / f"index{number}" / name).write_text(f"{value}\n")
    assert cache_sizes(tmp_path) == {1: 48 << 10}


@pytest.mark.parametrize("name", TARGETS)
def test_instructions_are_like_their_equivalents(name):
    assert selfcheck.mismatches(find_target(name)) == []


@on_x86
def test_a_cpu_that_gets_an_instruction_wrong_falls_back_with_a_warning(monkeypatch):
    def pmaddubsw_off_by_one(x, w):
        return right.native(x, w) + 1

    right = x86.pmaddubsw
    monkeypatch.setattr(x86, "pmaddubsw", replace(right, native=pmaddubsw_off_by_one))
    monkeypatch.setattr(selfcheck, "_PROVEN", frozenset(FAMILIES["sse4"].required))
    wanted = find_target("avx2-avxvnni")
    with pytest.warns(RuntimeWarning, match="pmaddubsw_off_by_one gave wrong results"):
        assert selfcheck.verified.__wrapped__(wanted).name == "sse4"


@pytest.mark.slow
@pytest.mark.skipif("avx512" in TARGETS, reason="this CPU has the real one")
def test_the_arena_passes_on_simulated_avx512():
    """`make test-arm` does the same for NEON."""
    findings = list(arena.check_operators(targets=["simulated-avx512"]))
    assert {finding.target for finding in findings} == {"simulated-avx512"}
    assert [str(finding) for finding in findings if not finding.passed] == []


@pytest.mark.parametrize("target", SIMULATED)
@pytest.mark.parametrize("file", ["tiny_resnet8_f32.tflite", "tiny_kws_int8.tflite"])
def test_a_model_on_a_simulated_target(zoo, file, target):
    inputs = zoo.inputs(file)
    (got,), (expected,) = (
        lw.load(zoo(file), target=x).run(inputs).values() for x in (target, None)
    )
    np.testing.assert_allclose(got, expected, atol=1e-5 if got.dtype.kind == "f" else 1)
