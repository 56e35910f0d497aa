"""`triga devices` and `triga cache`."""

import json

import numpy as np

import triga as tg


def test_every_back_end_is_listed_or_explained(triga):
    found = json.loads(triga("devices", "--json").stdout)
    present = {device["kind"] for device in found["devices"]}
    assert set(found["absent"]) == {"cpu", "cuda", "opencl"} - present
    assert found["auto"] in [device["spec"] for device in found["devices"]]

    printed = triga("devices").stdout
    for device in found["devices"]:
        assert f"{device['spec']}: {device['name']}" in printed
    for kind, reason in found["absent"].items():
        assert f"{kind}: absent. {reason}" in printed
    for fact in ["Compute units", "Memory", "Vector width", "float64"]:
        assert fact in printed


def test_the_cache_is_shown_and_cleared(triga, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")

    @tg.kernel
    def fill(x):
        for i in tg.parallel(x.size):
            x[i] = 20261225.0

    fill(np.zeros(3))
    before = json.loads(triga("cache", "--json").stdout)
    assert before["bytes"] > before["entries"] > 0
    assert str(tmp_path) in triga("cache").stdout
    after = json.loads(triga("cache", "clear", "--json").stdout)
    assert (after["entries"], after["bytes"]) == (0, 0)
    assert (tmp_path / "notes.txt").exists()
