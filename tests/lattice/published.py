"""Compares with the values that the owners of some real gauge files have published."""

import json

import numpy as np

from triga import lattice
from triga.lattice import gauge
from triga.lattice.formats.binary import spell_checksum
from triga.lattice.gauge import summary_of

ANTIPERIODIC, KAPPA = (-1, -1, -1, -1), 0.12


def norm_on_ones(field, mu=0.0):
    ones = np.full((*field.dims[::-1], 4, 3), 1 + 1j)
    return np.linalg.norm(lattice.Wilson(field, KAPPA, ANTIPERIODIC, mu).apply(ones))


def schur_norm_on_ones(field):
    """On the even sites, M = 1 − κ²H² is 2D − D²."""
    wilson = lattice.Wilson(field, KAPPA, ANTIPERIODIC)
    is_even = np.indices(field.dims[::-1]).sum(axis=0) % 2 == 0
    once = wilson.apply(is_even[..., None, None] * np.full((4, 3), 1 + 1j))
    return np.linalg.norm(2 * once - wilson.apply(once))


MEASURES = {
    "plaquette": lambda field: field.plaquette(),
    "link_trace": lambda field: field.link_trace(),
    "plaquette_ss_st_times3": lambda field: 3 * np.array(summary_of(field)[:2]),
    "polyakov_re": lambda field: field.polyakov_loop().real,
    "norm_D_ones": norm_on_ones,
    "norm_D_ones_mu0p3": lambda field: norm_on_ones(field, mu=0.3),
    "norm_schur_ones": schur_norm_on_ones,
    "pion_t0_kappa0p12_antiperiodic_all": lambda field: lattice.pion(
        lattice.Wilson(field, KAPPA, ANTIPERIODIC), tol=1e-13
    )[0],
}


def check_published_values(shared, pions=False):
    folder, checked = shared / "lattice/data", 0
    for name, facts in json.loads((folder / "expected.json").read_text())["files"].items():
        dims = facts["dims_xyzt"] if name.endswith(".txt") else None
        field, header, _ = gauge.read(folder / name, dims, verify=True)
        assert list(field.dims) == facts["dims_xyzt"]
        for quantity, published in facts["published"].items():
            if quantity == "checksum":
                assert spell_checksum(header.checksum) == published["value"]
            else:
                found = MEASURES[quantity](field)
                np.testing.assert_allclose(found, published["value"], published["rtol"])
            checked += 1
        if pions:
            found = lattice.pion(lattice.Wilson(field, KAPPA), tol=1e-13)
            np.testing.assert_allclose(
                found, facts["oracle"]["pion_kappa0p12_antiperiodic_t"], 1e-10
            )
    assert checked == 18
