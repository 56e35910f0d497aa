import json
from pathlib import Path

import pytest

from triga.cli.bench.workloads import WORKLOADS

QUICK = "--size", 64, "--seconds", 0


def test_workloads_are_set_against_the_ceilings(triga):
    arguments = "bench", *QUICK, "--only", "jacobi", "--devices", "sim"
    facts = json.loads(triga(*arguments, "--json", "--chart", "roof.png").stdout)
    ceilings, jacobi = facts["ceilings"], facts["workloads"]["jacobi"]
    assert list(ceilings) == ["memory", "float64", "float32", "launches", "to device", "to host"]
    assert jacobi["rate"] == pytest.approx(2 * 16 * 62**2 / jacobi["seconds"] / 1e9)
    assert jacobi["of_ceiling"] == pytest.approx(jacobi["rate"] / ceilings["memory"]["rate"])
    assert Path("roof.png").read_bytes().startswith(b"\x89PNG")
    assert "% of memory" in " ".join(triga(*arguments).stdout.split())


@pytest.mark.slow
def test_every_workload_runs(triga, compiled_device):
    facts = json.loads(triga("bench", *QUICK, "--json", "--devices", compiled_device).stdout)
    assert list(facts["workloads"]) == list(WORKLOADS)
    assert facts["workloads"]["cholesky"]["rate"] > 0


def test_the_sweep_of_shares_is_set_against_the_model(triga):
    arguments = "bench", "split", *QUICK, "--points", 3
    facts = json.loads(triga(*arguments, "--json", "--chart", "split.svg").stdout)
    first, middle, last = facts["points"]
    assert [device["spec"] for device in facts["devices"]] == ["sim:0", "sim:1"]
    assert (first["share"], middle["share"], last["share"]) == (0, 0.5, 1)
    assert middle["model"] == pytest.approx(2 * min(first["rate"], last["rate"]))
    assert facts["best"]["model"] == pytest.approx(first["rate"] + last["rate"])
    assert "<svg" in Path("split.svg").read_text()
    table = triga(*arguments, "--shares", "3,1").stdout.splitlines()[3:7]
    assert [row.split()[0] for row in table] == ["0.000", "0.250", "1.000", "balanced"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "sleep"], "the workloads are jacobi, sum"),
        (["--chart", "a.gif"], "must end in .png"),
        (["--seconds", "nan"], "finite"),
        (["--size", 1], "--size"),
        (["--json", "split"], "give the flags after `split`"),
        (["split", "--devices", "cpu"], "give two"),
        (["split", "--work", "sleep"], "the workloads are"),
        (["split", "--points", 1], "--points"),
    ],
)
def test_bad_input(triga, arguments, message):
    assert message in triga("bench", *arguments, status=2).stderr
