"""How a model's file is told from others."""

import hashlib

from lanewise.api import originals


def test_without_a_time_of_change_no_digest_is_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(originals, "_HAS_TIME_OF_CHANGE", False)
    monkeypatch.setattr(originals, "_stamp", lambda _: "digest_of_a_file_that_looks_unchanged")
    monkeypatch.setattr(originals, "_FINE_TICK_NS", -(10**9))
    for content in (b"old", b"new"):
        (tmp_path / "model").write_bytes(content)
        with (tmp_path / "model").open("rb") as file:
            assert originals.digest_of(file) == hashlib.sha256(content).hexdigest()
