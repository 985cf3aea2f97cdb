import json
import random
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import lanewise as lw
from lanewise.formats.language.sources import opened
from tests.formats.language import tiny
from tests.support import examples


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


def load(source):
    return lw.LanguageModel(source, target="reference")


def change(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"model_type": "phi3"}, lw.UnsupportedError, "architecture 'phi3'"),
        ({"quantization_config": {"quant_method": "awq"}}, lw.UnsupportedError, "by awq"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, lw.UnsupportedError, "'dynamic'"),
        ({"hidden_act": "relu2"}, lw.UnsupportedError, "activation 'relu2'"),
        ({"tie_word_embeddings": False}, lw.ModelError, "'lm_head.weight' is missing"),
        ({"head_dim": 32}, lw.ModelError, "q_proj.weight' has shape"),
        ({"num_attention_heads": "4"}, lw.ModelError, "num_attention_heads is '4'"),
    ],
)
def test_a_wrong_config_is_named(folder, changes, error, words):
    change(folder / "config.json", **changes)
    with pytest.raises(error, match=words):
        load(folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_short_is_a_model_error(folder, name):
    whole = (folder / name).read_bytes()
    for length in (0, 7, 100, len(whole) // 2, len(whole) - 1):
        (folder / name).write_bytes(whole[:length])
        with pytest.raises(lw.ModelError):
            load(folder)


def test_damaged_tables_open_or_are_refused(folder):
    choose, config = random.Random(0), json.loads((folder / "config.json").read_text())
    whole = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    values = [None, 0, -1, 2**70, 1e308, 1e-320, True, "", "yarn", [], [0], [-1, 2**64], [[]], {}]
    (folder / "tokenizer.json").unlink()
    refused = 0
    for _ in range(examples(200)):
        table, own = json.loads(whole[8:end]), json.loads(json.dumps(config))
        part = choose.choice([own, own["rope_scaling"], table, choose.choice([*table.values()])])
        part[choose.choice([*part])] = choose.choice(values)
        text = json.dumps(table).encode()
        data = bytearray(len(text).to_bytes(8, "little") + text + whole[end:])
        data[choose.randrange(end)] ^= choose.choice([0, 0, 1, 128])
        (folder / "model.safetensors").write_bytes(data)
        (folder / "config.json").write_text(json.dumps(own))
        try:
            with opened(str(folder)) as checkpoint:
                assert np.isfinite(checkpoint.architecture.rotary.frequencies(tiny.HEAD)).all()
        except (lw.ModelError, lw.UnsupportedError):
            refused += 1
    assert refused > examples(100)


def test_other_types_and_pickles_are_refused(folder):
    tensors = load_file(weights := folder / "model.safetensors")
    save_file(tensors | {"model.norm.weight": np.zeros(tiny.WIDTH, np.int8)}, weights)
    with pytest.raises(lw.UnsupportedError, match="has type I8"):
        load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(lw.ModelError, match=r"no model\.safetensors"):
        load(folder)
    index = {"weight_map": {"model.norm.weight": "../other.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(lw.ModelError, match="no safetensors file beside it"):
        load(folder)


def test_the_text_model_of_a_gemma_that_also_sees(tiny_model, tmp_path):
    text = tiny_model("gemma3_text")
    config = {"model_type": "gemma3", "text_config": json.loads((text / "config.json").read_text())}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tensors = {f"language_model.{k}": x for k, x in load_file(text / "model.safetensors").items()}
    save_file(tensors | {"vision_tower.ids": np.arange(3)}, tmp_path / "model.safetensors")
    assert_array_equal(load(tmp_path).feed(range(20)), load(text).feed(range(20)))
    with pytest.raises(lw.UnsupportedError, match="has no tokeniser"):
        load(tmp_path).generate("text")


def test_a_tokeniser_never_cuts_a_prompt(folder):
    tokens = load(folder).encode(tiny.TEXT)
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    change(folder / "tokenizer.json", truncation=cut)
    assert load(folder).encode(tiny.TEXT) == tokens


def test_without_the_extra_the_error_names_it(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(lw.UnsupportedError, match=r"tokenizers.*lanewise\[language\]"):
        load(folder)


def test_a_repository_is_refused_before_its_weights_are_downloaded(folder, monkeypatch):
    def download(name, allow_patterns):
        asked.append((name, allow_patterns))
        return folder

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert load("owner/name").context == 512
    assert not any(x.endswith((".py", ".bin", "*")) for _, patterns in asked for x in patterns)
    asked.clear()
    change(folder / "config.json", model_type="t5")
    with pytest.raises(lw.UnsupportedError, match=r"owner/name: .* 't5'"):
        load("owner/name")
    with pytest.raises(lw.ModelError, match="there is no file"):
        load("models/mistyped.gguf")
    assert asked == [("owner/name", ["config.json"])]
