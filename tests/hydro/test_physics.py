"""The physics as plain Python, against textbook forms that it rearranges for speed."""

import math

import numpy as np
import pytest

from triga.hydro.gas import Gas, Primitive
from triga.hydro.riemann import riemann
from triga.hydro.tracing import SCHEMES, limited_slope


def textbook_riemann(left, right, gas, iterations):
    """The two-shock solver with every speed and division spelt out. Also says which region won."""
    gamma, rho0, c0 = gas
    least = c0**2 / gamma
    left, right = (q._replace(rho=max(q.rho, rho0)) for q in (left, right))
    left, right = (q._replace(p=max(q.p, q.rho * least)) for q in (left, right))

    def w(q, p):
        return math.sqrt(gamma * q.p * q.rho * (1 + (gamma + 1) / (2 * gamma) * (p - q.p) / q.p))

    al, ar = w(left, left.p), w(right, right.p)
    p = max(0, (ar * left.p + al * right.p + al * ar * (left.u - right.u)) / (al + ar))
    for _ in range(iterations):
        wl, wr = w(left, p), w(right, p)
        ql, qr = 2 * wl**3 / (wl**2 + al**2), 2 * wr**3 / (wr**2 + ar**2)
        gap = (left.u - (p - left.p) / wl) - (right.u + (p - right.p) / wr)
        change = max(gap * ql * qr / (ql + qr), -p)
        p += change
        if abs(change / (p + rho0 * least)) <= 1e-6:
            break
    u = 0.5 * (left.u + (left.p - p) / w(left, p) + right.u - (right.p - p) / w(right, p))
    o, sign = (left, 1) if u > 0 else (right, -1)
    rho = max(rho0, o.rho / (1 + o.rho * (o.p - p) / w(o, p) ** 2))
    head = max(c0, math.sqrt(gamma * o.p / o.rho)) - sign * o.u
    tail = max(c0, math.sqrt(gamma * p / rho)) - sign * u
    if p >= o.p:
        head = tail = w(o, p) / o.rho - sign * o.u
    f = np.clip(0.5 * (1 + (head + tail) / max(head - tail, c0 + abs(head + tail))), 0, 1)
    region, f = ("upwind", 0) if head < 0 else ("star", 1) if tail > 0 else ("fan", f)
    return region, f * np.array([rho, u, o.v, p]) + (1 - f) * np.array(o)


@pytest.mark.parametrize(
    ("gas", "iterations"),
    [(Gas(1.4, 1e-10, 1e-10), 10), (Gas(5 / 3, 0.5, 0.9), 10), (Gas(1.1, 0.2, 0.05), 1)],
)
def test_riemann_in_every_region(gas, iterations):
    rng = np.random.default_rng(1)
    regions = set()
    for states in rng.normal(size=(2000, 2, 4)).tolist():
        left, right = (Primitive(math.exp(r), 2 * u, v, math.exp(2 * p)) for r, u, v, p in states)
        region, expected = textbook_riemann(left, right, gas, iterations)
        regions.add(region)
        assert riemann(left, right, gas, iterations) == pytest.approx(expected, rel=1e-11)
    assert regions == {"upwind", "star", "fan"}


@pytest.mark.parametrize("theta", [0.5, 1.0, 1.5, 2.0, 3.0])
def test_limited_slope(theta):
    for a, b in np.random.default_rng(2).integers(-9, 10, (300, 2)).tolist():
        size = min(theta * abs(a), theta * abs(b), abs(a + b) / 2)
        assert limited_slope(-a, 0, b, theta) == (math.copysign(size, a) if a * b > 0 else 0)


@pytest.mark.parametrize("scheme", ["plmde", "collela"])
@pytest.mark.parametrize(("u", "downstream"), [(5.0, 1), (-5.0, 0)])
def test_the_schemes_agree_where_every_wave_reaches_the_face(scheme, u, downstream):
    q, slopes = Primitive(2.0, u, 0.3, 1.5), Primitive(0.2, -0.1, 0.4, 0.3)
    arguments = q, slopes, 1 / q.rho, 0.1, Gas(5 / 3, 1e-10, 1e-10)
    expected = SCHEMES["muscl"](*arguments)[downstream]
    assert SCHEMES[scheme](*arguments)[downstream] == pytest.approx(expected, rel=1e-14)
