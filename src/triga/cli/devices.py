"""`triga devices`: what each device can do, and why a back end is absent."""

import warnings
from dataclasses import asdict

from rich import filesize

import triga as tg
from triga.cli import common
from triga.cli.tables import print_table
from triga.mpi import roads
from triga.runtime.memory import nodes

BACKENDS = ("cpu", "cuda", "opencl")


def devices(as_json: common.Json = False) -> None:
    """List the devices, and say why a back end is absent."""
    # `auto` warns of the GPUs that it passes over, and they are listed below.
    with common.exiting(common.FAILED), warnings.catch_warnings(action="ignore"):
        present, (default,) = tg.devices(), tg.devices("auto")
        absent = {kind: reason for kind in BACKENDS if (reason := why_absent(kind))}
        halos = {}
        if "cuda" not in absent:
            halos = {"cuda": roads.describe()}
            absent |= {f"cuda:{index}": why for index, why in nodes.cuda_obstacles().items()}
    if as_json:
        listed = [asdict(device) for device in present]
        common.print_json(
            {"devices": listed, "auto": default.spec, "absent": absent, "roads": halos}
        )
        return
    for device in present:
        print(f"{device.spec}: {device.name}" + ("  [auto]" if device.spec == default.spec else ""))
        ways = {f"Halos {where}": road for where, road in halos.get(device.kind, {}).items()}
        print_table(query(device) | ways, indent="  ")
        print()
    for kind, reason in absent.items():
        print(f"{kind}: absent. {reason}")
    print("sim and debug rehearse and interpret kernels, and are always there.")


def why_absent(kind: str) -> str | None:
    try:
        tg.devices(kind)
    except tg.DeviceError as error:
        return str(error)
    return None


def query(device: tg.Device) -> dict[str, str]:
    """A device's facts, without those that do not apply to it."""
    facts = {
        "Type": "GPU" if device.is_gpu else "CPU",
        "Compute units": device.compute_units,
        "Memory": f"{filesize.decimal(device.memory)}, {filesize.decimal(device.free_memory)} free",
        "Local memory": device.local_memory and f"{device.local_memory // 1024} KiB a group",
        "Largest group": device.max_group_size and f"{device.max_group_size} items",
        "Vector width": device.vector_bytes and f"{8 * device.vector_bytes} bits",
        "float64": "yes" if device.float64 else "no",
    }
    return {label: str(fact) for label, fact in facts.items() if fact}
