"""One rank's block, shared among several devices."""

import gc
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.hydro.support import difference
from triga import hydro
from triga.hydro.problems import sides

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # of a launch that runs whole

CASES = Path(__file__).parent / "cases"
WAVY = CASES / "wavy.nml"


@pytest.mark.parametrize(
    ("devices", "shares"),
    [
        ("sim+sim+sim", [1, 3, 2]),
        ("sim+sim", None),
        pytest.param("cuda:0+cuda:0", [2, 1], marks=pytest.mark.gpu),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"nx": 30, "ny": 41}, marks=pytest.mark.slow),
        {"nx": 30, "ny": 41, **sides("periodic", "periodic")},
        {"nx": 5, "ny": 2, "testcase": 1, **sides("wall", "periodic")},
    ],
    ids=["box", "torus", "tiny"],
)
@pytest.mark.slow(but={"devices": ["sim+sim"]})
def test_devices_of_one_kind_give_the_bits_of_one(devices, shares, settings):
    with tg.on(devices.partition("+")[0]):
        expected = hydro.run(WAVY, nstepmax=25, **settings)
    with tg.on(devices, shares=shares):
        found = hydro.run(WAVY, nstepmax=25, **settings)
    assert (found.t, found.u.tobytes()) == (expected.t, expected.u.tobytes())


@pytest.mark.filterwarnings("ignore:.*the deck raises smallr")
@pytest.mark.parametrize("deck", sorted(CASES.glob("*.nml")), ids=lambda path: path.stem)
@pytest.mark.parametrize(
    "devices",
    [
        pytest.param("cpu+opencl", marks=pytest.mark.slow),
        pytest.param("cpu+cuda", marks=pytest.mark.gpu),
    ],
)
def test_hydros_numbers_across_kinds_of_device(devices, deck):
    expected = np.load(deck.with_suffix(".npz"))
    with tg.on(devices, shares=[1, 2]):
        result = hydro.run(deck)
    assert result.nstep == expected["nstep"]
    assert difference(result.u, expected["u"]) <= 1e-12


@pytest.mark.slow(but={"kind": ["periodic"]})
@pytest.mark.parametrize("kind", ["wall", "periodic"])
def test_each_device_keeps_its_slab_and_only_halos_move(kind):
    nx, ny = 200, 600
    gc.collect()
    others = max(device.used_memory for device in tg.devices("sim+sim"))
    with tg.on("sim+sim", shares=[1, 1]):
        gas = hydro.Simulation.from_deck(WAVY, nx=nx, ny=ny, **sides(kind, kind))
        gas.advance(steps=4)
        with tg.trace() as trace:
            gas.advance(steps=2)
    row = 32 * nx
    assert {task.device for task in trace.tasks if task.name == "sweep_y"} == {"sim:0", "sim:1"}
    assert sum(transfer.nbytes for transfer in trace.transfers) < 40 * row
    assert trace.peak_bytes - others < 0.6 * 2 * ny * row


def test_a_grid_larger_than_the_device_is_streamed():
    expected = hydro.run(WAVY, nx=100, ny=300, nstepmax=3)
    with tg.on("sim", memory=500_000), tg.trace() as trace:
        found = hydro.run(WAVY, nx=100, ny=300, nstepmax=3)
    assert trace.peak_bytes <= 500_000 < found.u.nbytes
    np.testing.assert_array_equal(found.u, expected.u)
