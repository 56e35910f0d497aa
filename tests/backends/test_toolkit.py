"""The wheels of CUDA 12 and 13, side by side in one environment."""

import ctypes
import sys

import pytest

from triga.vendor import toolkit

FILES = {
    (12, "nvrtc"): "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
    (12, "cublas"): "nvidia/cublas/lib/libcublas.so.12",
    (12, "cusolver"): "nvidia/cusolver/lib/libcusolver.so.11",
    (13, "nvrtc"): "nvidia/cu13/lib/libnvrtc.so.13",
    (13, "cublas"): "nvidia/cu13/lib/libcublas.so.13",
    (13, "cusolver"): "nvidia/cu13/lib/libcusolver.so.12",
}
OTHERS = "nvidia/cublas/lib/libcublasLt.so.12", "nvidia/cuda_nvrtc/lib/libnvrtc.alt.so.12"


@pytest.fixture
def both(nvrtc, tmp_path, monkeypatch):
    for name in (*FILES.values(), *OTHERS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    return tmp_path


def test_the_libraries_are_those_that_go_with_the_bindings(both, monkeypatch):
    for (major, library), name in FILES.items():
        monkeypatch.setattr(toolkit, "major", lambda major=major: major)
        assert toolkit.wheel_files(library) == [both / name]


def test_the_older_library_is_loaded_before_the_newer_can_be_found(both, monkeypatch):
    loaded = []
    monkeypatch.setattr(toolkit, "major", lambda: 12)
    monkeypatch.setattr(ctypes, "CDLL", loaded.append)
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", loaded.append)
    toolkit.load("cublas")
    assert loaded == [str(both / FILES[12, "cublas"]), "cublas"]
