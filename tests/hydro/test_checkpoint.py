"""Checkpoints: a run goes on as if unbroken, and a file that is not right is named as such."""

import itertools
import resource
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

import triga as tg
from triga import mpi
from triga.hydro import Simulation, block
from triga.hydro.checksums import Crc

SETTINGS = {"nx": 12, "ny": 9, "riemann": "hllc", "slope_type": 2}


@pytest.fixture
def saved(tmp_path):
    gas = Simulation("quadrants", **SETTINGS)
    gas.advance(steps=5)
    gas.save(tmp_path / "saved.h5")
    return tmp_path / "saved.h5"


def contents(gas):
    return gas.t, gas.nstep, gas._solver.u.numpy().tobytes()


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("step", [0, 1, 6, 7])
@pytest.mark.parametrize(
    ("problem", "choices"),
    [
        ("rayleigh_taylor", {"boundary_up": "inflow", "inflow_up": (2, 0, -0.1, 2.3)}),
        ("sedov", {"dtype": "float32"}),
    ],
)
def test_a_restart_equals_the_unbroken_run(
    compiled_device, tmp_path, monkeypatch, problem, choices, step
):
    monkeypatch.setattr(block, "BAND", 30)
    first, unbroken = (Simulation(problem, **SETTINGS, **choices) for _ in range(2))
    first.advance(steps=step)
    first.save(tmp_path / "a.h5")
    second = Simulation.load(tmp_path / "a.h5")
    second.advance(steps=20 - step)
    unbroken.advance(steps=20)
    assert contents(second) == contents(unbroken)


def test_a_restart_on_another_device(compiled_device, saved):
    with tg.on("cpu"):
        here = Simulation.load(saved)
        here.advance(steps=10)
    there = Simulation.load(saved)
    there.advance(steps=10)
    np.testing.assert_allclose(there.density, here.density, rtol=1e-12)


def test_the_format(saved):
    with h5py.File(saved) as file:
        assert (file.attrs["format_version"], file.attrs["nstep"]) == (3, 5)
        np.testing.assert_array_equal(file["u"][0], Simulation.load(saved).density)


def test_the_checksum_of_pieces_is_that_of_the_whole():
    rng = np.random.default_rng(0)
    data = memoryview(rng.bytes(300_000))
    ends = [0, *np.sort(rng.integers(0, len(data), 50)).tolist(), len(data)]
    crc = Crc(len(data), 0xFEDCBA98, mpi.world())
    for start, stop in reversed(list(itertools.pairwise(ends))):
        crc.add(start, data[start:stop])
    assert crc.total() == zlib.crc32(data, 0xFEDCBA98)


def test_another_runs_checkpoint_is_replaced_only_when_asked(saved):
    Simulation.load(saved).save(saved)
    other = Simulation("wave", **SETTINGS)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        other.save(saved)
    assert Simulation.load(saved).nstep == 5
    other.save(saved, overwrite=True)
    assert Simulation.load(saved).nstep == 0


def test_a_file_cut_short(saved):
    whole = saved.read_bytes()
    for size in [0, 3, 8, 47, 48, 500, len(whole) // 2, len(whole) - 1]:
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"saved.h5 is cut short: it ends after {size:,} "):
            Simulation.load(saved)


@pytest.mark.parametrize("stride", [97, pytest.param(1, marks=pytest.mark.slow)])
def test_no_damaged_byte_goes_unseen(saved, stride):
    whole, expected, refused = saved.read_bytes(), contents(Simulation.load(saved)), 0
    places = range(0, len(whole), stride)
    for place in places:
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert contents(Simulation.load(saved)) == expected  # HDF5 leaves some bytes unused
        except ValueError as error:
            refused += "corrupt" in str(error) or "cut short" in str(error)
        else:
            refused += 1
    assert refused == len(places)


def edit_cell(file):
    file["u"][0, 0, 0] = 2


def replace_cells(file):
    del file["u"]
    file.create_dataset("u", (4, 2**20, 2**20), "f8")


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (edit_cell, "is corrupt: its checksum"),
        (replace_cells, "is corrupt: its cells"),
        (lambda file: file.attrs.modify("t", 9.0), "is corrupt: its checksum"),
        (lambda file: file.attrs.pop("dt"), "is corrupt"),
        (lambda file: file.attrs.create("settings", "[]"), "is corrupt"),
        (lambda file: file.attrs.modify("format_version", 4), "has format version 4"),
        (lambda file: file.attrs.pop("format"), "is an HDF5 file, but not a checkpoint"),
    ],
)
def test_an_edited_file(saved, edit, complaint):
    with h5py.File(saved, "r+") as file:
        edit(file)
    with pytest.raises(ValueError, match=f"saved.h5 {complaint}"):
        Simulation.load(saved)


def test_a_file_of_another_kind():
    with pytest.raises(ValueError, match="is not a checkpoint"):
        Simulation.load(Path(__file__))


def test_the_method_may_change_but_not_the_problem(saved):
    with pytest.raises(ValueError, match="does not match .* nx = 12, not 13; gamma = 1.4, not 2"):
        Simulation.load(saved, nx=13, gamma=2)
    with pytest.warns(UserWarning, match="made with courant_factor = 0.8, not 0.2"):
        assert Simulation.load(saved, courant_factor=0.2, tend=9).nstep == 5


@pytest.mark.parametrize("room", [0, 1000, 4500])
def test_a_full_disk_leaves_the_last_checkpoint(saved, room):
    gas = Simulation.load(saved)
    gas.advance(steps=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        with pytest.raises(OSError, match="File too large.*saved.h5"):
            gas.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Simulation.load(saved).nstep == 5
    assert list(saved.parent.iterdir()) == [saved]


def test_safeguards_cannot_take_over_a_negative_density(tmp_path):
    gas = Simulation((1, 0, 0, 1), safeguards=False, smallr=0.2, smallc=0.1)
    gas._solver.u[0, 2:3, 4:5] = -1
    gas.save(tmp_path / "a.h5")
    with pytest.warns(UserWarning, match="made with"), pytest.raises(ValueError, match="of -1 can"):
        Simulation.load(tmp_path / "a.h5", safeguards=True)
