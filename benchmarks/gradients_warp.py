"""The functions of `gradients.py` in Warp, whose tape needs a new array for every step."""

import gradients
import warp as wp

SOFTENING = wp.constant(gradients.SOFTENING)
Grid = wp.array2d(dtype=float)
Vector = wp.array(dtype=float)


@wp.func
def laplacian(u: Grid, i: int, j: int):
    total = 0.0
    if i > 0 and j > 0 and i < u.shape[0] - 1 and j < u.shape[1] - 1:
        total = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * u[i, j]
    return total


@wp.kernel
def diffuse(v: Grid, u: Grid, rate: float):
    i, j = wp.tid()
    v[i, j] = u[i, j] + rate * laplacian(u, i, j)


@wp.kernel
def advance(after: Grid, now: Grid, old: Grid, c: Grid):
    i, j = wp.tid()
    after[i, j] = 2.0 * now[i, j] - old[i, j] + c[i, j] * laplacian(now, i, j)


@wp.kernel
def add_squares(total: Vector, u: Grid):
    i, j = wp.tid()
    wp.atomic_add(total, 0, u[i, j] * u[i, j])


@wp.kernel
def add_pairs(total: Vector, x: wp.array(dtype=wp.vec3), m: Vector):
    i, energy = wp.tid(), float(0.0)  # noqa: UP018  # which makes it a variable to Warp
    for j in range(x.shape[0]):
        d = x[i] - x[j]
        energy -= m[i] * m[j] / wp.sqrt(wp.dot(d, d) + SOFTENING)
    wp.atomic_add(total, 0, energy / 2.0)


@wp.kernel
def spread(density: Grid, x: wp.array(dtype=wp.vec2), m: Vector, cells: float):
    p = wp.tid()
    s = x[p] * cells
    i, j = int(s[0]), int(s[1])
    a, b = s[0] - float(i), s[1] - float(j)
    wp.atomic_add(density, i, j, m[p] * (1.0 - a) * (1.0 - b))
    wp.atomic_add(density, i, j + 1, m[p] * (1.0 - a) * b)
    wp.atomic_add(density, i + 1, j, m[p] * a * (1.0 - b))
    wp.atomic_add(density, i + 1, j + 1, m[p] * a * b)


class Peer:
    """Its arrays are made once, outside the timing, and only cleared in it."""

    def __init__(self, is_gpu):
        wp.set_device("cuda" if is_gpu else "cpu")

    def _both(self, launches, wanted):
        total, tapes = wp.zeros(1, requires_grad=True), []

        def call():
            while tapes:
                tapes.pop().zero()
            total.zero_()
            with wp.Tape() as tape:
                launches(total)
            tape.backward(total)
            tapes.append(tape)
            wp.synchronize()

        return call, lambda _: wanted.grad.numpy()

    def heat(self, u, rate, steps):
        states = [wp.array(u, requires_grad=True) for _ in range(steps + 1)]

        def launches(total):
            for step in range(steps):
                wp.launch(diffuse, u.shape, [states[step + 1], states[step], rate])
            wp.launch(add_squares, u.shape, [total, states[-1]])

        return self._both(launches, states[0])

    def wave(self, c, start, steps):
        states = [wp.array(start, requires_grad=True) for _ in range(steps + 2)]
        speeds = wp.array(c, requires_grad=True)

        def launches(total):
            for step in range(steps):
                wp.launch(advance, c.shape, [*states[step : step + 3][::-1], speeds])
            wp.launch(add_squares, c.shape, [total, states[-1]])

        return self._both(launches, speeds)

    def nbody(self, x, m):
        x, m = wp.array(x, dtype=wp.vec3, requires_grad=True), wp.array(m)
        return self._both(lambda total: wp.launch(add_pairs, len(m), [total, x, m]), x)

    def deposit(self, x, m, cells):
        x, m = wp.array(x, dtype=wp.vec2, requires_grad=True), wp.array(m)
        density = wp.zeros((cells + 1, cells + 1), requires_grad=True)

        def launches(total):
            density.zero_()
            wp.launch(spread, len(m), [density, x, m, float(cells)])
            wp.launch(add_squares, density.shape, [total, density])

        return self._both(launches, x)
