"""Libraries that were built here for ARM. Only `make test-arm` collects this file."""

import lanewise as lw
from scripts.arm_python import command, emulator
from tests.exporting.library.support import TABLE, ZIG, build_runner, check_models, output_of

CPUS = {"neon": "neoverse-n1", "neon-dotprod": "cortex-a53"}


def test_from_c_on_old_and_new_cores(zoo, tmp_path):
    def build(folder):
        build_runner(folder, [*ZIG, "cc", "-O2", "-target", "aarch64-linux-gnu.2.17"])

    runs = {target: ([*emulator(cpu), "./run"], "best") for target, cpu in CPUS.items()}
    check_models(zoo, tmp_path, "linux-arm64", runs, build)


def test_from_python(tmp_path):
    lw.export(TABLE, tmp_path, platform="linux-arm64")
    program = "import model; print(model.Model(2).run({'at': [1]})['rows'])"
    assert output_of(*command("cortex-a53"), "-c", program, cwd=tmp_path) == "[[4. 6.]]\n"


def test_a_program_links_for_macos(zoo, tmp_path):
    lw.export(zoo("tiny_kws_int8.tflite"), tmp_path, platform="macos-arm64")
    for library in ("libmodel.a", "libmodel.dylib"):
        build_runner(tmp_path, [*ZIG, "cc", "-O2", "-target", "aarch64-macos.11.0"], library)
        assert (tmp_path / "run").read_bytes().startswith(b"\xcf\xfa\xed\xfe")
