"""The same physics in plain NumPy, on `links[mu, t, z, y, x, 3, 3]`, and files made by hand."""

import struct
import zlib
from functools import reduce

import numpy as np
from scipy.linalg import expm

SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
ZERO = np.zeros((2, 2))
GAMMA = [np.block([[ZERO, -1j * s], [1j * s, ZERO]]) for s in SIGMA] + [np.diag([1, 1, -1, -1])]
GAMMA5 = np.roll(np.eye(4), 2, axis=0)

GELL_MANN = np.zeros((8, 3, 3), complex)
for number, (i, j) in zip((0, 3, 5), [(0, 1), (0, 2), (1, 2)], strict=True):
    GELL_MANN[number : number + 2, [i, j], [j, i]] = [[1, 1], [-1j, 1j]]
GELL_MANN[2], GELL_MANN[7] = np.diag([1, -1, 0]), np.diag([1, 1, -2]) / np.sqrt(3)


def dagger(u):
    return u.conj().swapaxes(-1, -2)


def matrices(shape, seed=0, spread=0.4, complexity=0.0):
    """In SU(3), or with some `complexity` in SL(3,C)."""
    angles = np.random.default_rng(seed).normal(size=(*shape, 8, 2)) @ [spread, 1j * complexity]
    return expm(1j * np.tensordot(angles, GELL_MANN, 1))


def links(dims, **options):
    return matrices((4, *dims[::-1]), **options)


def spinors(dims, seed=1):
    return np.random.default_rng(seed).normal(size=(*dims[::-1], 4, 3, 2)) @ [1, 1j]


def ahead(field, mu, step=1):
    return np.roll(field, -step, axis=3 - mu)


def transformed(u, omega):
    return np.array([omega @ u[mu] @ np.linalg.inv(ahead(omega, mu)) for mu in range(4)])


def plaquette(u):
    """The mean of tr(P + P⁻¹) / 6."""
    back = np.linalg.inv(u)
    loops = [
        u[mu] @ ahead(u[nu], mu) @ ahead(back[mu], nu) @ back[nu]
        for mu in range(4)
        for nu in range(4)
        if mu != nu
    ]
    return np.trace(loops, axis1=-2, axis2=-1).mean() / 3


def polyakov_loop(u):
    return np.trace(reduce(np.matmul, u[3]), axis1=-2, axis2=-1).mean() / 3


def dirac(u, psi, kappa, boundary=(1, 1, 1, -1), mu=0.0):
    """On `psi[t, z, y, x, spin, colour, ...]`."""
    result = psi.astype(complex)
    for d in range(4):
        forward = u[d] * (np.exp(mu) if d == 3 else 1)
        np.moveaxis(forward, 3 - d, 0)[-1] *= boundary[d]
        for step, link in (1, forward), (-1, ahead(np.linalg.inv(forward), d, -1)):
            moved = np.einsum("tzyxab,tzyxsb...->tzyxsa...", link, ahead(psi, d, step))
            projector = np.eye(4) - step * GAMMA[d]
            result -= kappa * np.einsum("rs,tzyxs...->tzyxr...", projector, moved)
    return result


def dense_dirac(u, *args):
    shape = (*u.shape[1:5], 4, 3)
    size = np.prod(shape)
    return dirac(u, np.eye(size).reshape(*shape, size), *args).reshape(size, size)


def stored(u, real, rows=3):
    return np.moveaxis(u[..., :rows, :], 0, 4).copy().view(float).astype(real).tobytes()


def rotated(words):
    sums = [0, 0]
    for i, word in enumerate(words):
        for n, turn in enumerate((i % 29, i % 31)):
            sums[n] ^= (word << turn | word >> 32 - turn) & 0xFFFFFFFF
    return sums


def nersc(u, real=">f8", rows=3, **changes):
    data, order = stored(u, real, rows), {">": "BIG", "<": "LITTLE"}[real[0]]
    values = {
        "DATATYPE": "4D_SU3_GAUGE" + "_3x3" * (rows == 3),
        **{f"DIMENSION_{axis}": u.shape[5 - axis] for axis in (1, 2, 3, 4)},
        "CHECKSUM": f"{sum(np.frombuffer(data, real[0] + 'u4').tolist()) % 2**32:x}",
        "PLAQUETTE": f"{plaquette(u).real:.10f}",
        "LINK_TRACE": f"{np.trace(u, axis1=-2, axis2=-1).real.mean() / 3:.10f}",
        "FLOATING_POINT": f"IEEE{8 * int(real[2])}{order}",
        **changes,
    }
    lines = "".join(f"{key} = {value}\n" for key, value in values.items() if value is not None)
    return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode() + data


def milc(u, order="<", dims=None, site_order=0):
    data = stored(u, order + "f4")
    sums = rotated(np.frombuffer(data, order + "u4").tolist())
    dims = dims or u.shape[4:0:-1]
    return struct.pack(order + "5i64si2I", 20103, *dims, b"today", site_order, *sums) + data


def lime_record(name, payload):
    start = struct.pack(">IHHQ128s", 0x456789AB, 1, 0, len(payload), name.encode())
    return start + payload + bytes(-len(payload) % 8)


def scidac_checksum(data, sites):
    return rotated(map(zlib.crc32, np.frombuffer(data, np.uint8).reshape(sites, -1)))


def ildg(u, bits=64, dims=None):
    data = stored(u, f">f{bits // 8}")
    extents = zip("xyzt", dims or u.shape[4:0:-1], strict=True)
    form = f"<precision>{bits}</precision>" + "".join(f"<l{a}> {n} </l{a}>" for a, n in extents)
    sums = "<suma>{:x}</suma><sumb>{:x}</sumb>".format(*scidac_checksum(data, u[0].size // 9))
    return b"".join(
        [
            lime_record("ildg-format", f"<ildgFormat><field>su3gauge<field>{form}\0".encode()),
            lime_record("ildg-binary-data", data),
            lime_record("scidac-checksum", sums.encode()),
        ]
    )


def bridge(u):
    return "".join(f"{x:.17e}\n" for x in np.frombuffer(stored(u, "f8"))).encode()
