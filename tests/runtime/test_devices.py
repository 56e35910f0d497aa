import threading

import pytest

import triga as tg


def specs():
    return [device.spec for device in tg.devices(current=True)]


def test_blocks_nest_and_threads_follow_the_main_one():
    seen = []
    with tg.on("sim + sim+cpu", shares=[1, 1, 2]) as devices:
        assert [device.kind for device in devices] == ["sim", "sim", "cpu"]
        with tg.on("debug"):
            assert specs() == ["debug"]
        with tg.on(None):
            assert specs() == ["sim:0", "sim:1", "cpu"]
        thread = threading.Thread(target=lambda: seen.extend(specs()))
        thread.start()
        thread.join()
    assert (seen, specs()) == (["sim:0", "sim:1", "cpu"], ["cpu"])


def test_the_environment_decides_outside_a_block(monkeypatch):
    monkeypatch.setenv("TRIGA_DEVICES", "sim:2")
    assert specs() == ["sim:2"]
    monkeypatch.setenv("TRIGA_DEVICES", "gpu")
    with pytest.raises(tg.DeviceError, match="TRIGA_DEVICES"):
        specs()
    monkeypatch.delenv("TRIGA_DEVICES")
    (automatic,) = tg.devices(current=True)
    assert automatic.is_gpu == any(device.is_gpu for device in tg.devices())


def test_facts(compiled_device):
    (device,) = tg.devices(compiled_device)
    assert device.name
    assert device.compute_units >= 1
    assert 0 < device.free_memory <= device.memory


@pytest.mark.parametrize(
    ("memory", "nbytes"), [(5000, 5000), ("2KiB", 2048), ("1.5 MB", 1_500_000), (1e4, 10_000)]
)
def test_free_memory_honours_the_cap(memory, nbytes):
    with tg.on("sim:9", memory=memory):
        a = tg.zeros(100)
        a.prefetch()
        (device,) = tg.devices(current=True)
    assert (device.used_memory, device.free_memory) == (800, nbytes - 800)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"spec": "tpu"}, tg.DeviceError, "no device 'tpu'"),
        ({"spec": "cpu+"}, tg.DeviceError, "no device ''"),
        ({"spec": "cuda:99"}, tg.DeviceError, "no cuda:99|NVIDIA|triga\\[cuda\\]"),
        ({"spec": "opencl:99"}, tg.DeviceError, "no opencl:99|OpenCL"),
        ({"spec": "cpu+debug"}, ValueError, "alone"),
        ({"spec": "cpu+cpu"}, ValueError, "sim"),
        ({"spec": 0}, TypeError, "string"),
        ({"spec": "sim", "shares": [1, 2]}, ValueError, "2 numbers"),
        ({"spec": "sim", "shares": [-1]}, ValueError, "negative"),
        ({"spec": "sim", "memory": "lots"}, ValueError, "8GiB"),
        ({"spec": "sim", "memory": 0}, ValueError, "8GiB"),
        ({"spec": "sim", "policy": "lru"}, ValueError, "write-back"),
    ],
)
def test_bad_settings(arguments, error, text):
    with pytest.raises(error, match=text), tg.on(**arguments):
        pass


def test_importing_loads_nothing_heavy(run_script):
    result = run_script("import sys; print(*sys.modules)")
    heavy = {"triga.compiler", "triga.debug", "cuda", "pyopencl", "scipy", "matplotlib", "rich"}
    assert "triga" in result.stdout.split()
    assert not heavy & set(result.stdout.split())
