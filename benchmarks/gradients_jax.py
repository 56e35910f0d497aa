"""The functions of `gradients.py` in JAX. Each method gives a call, and a way to its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
from gradients import SOFTENING


def laplacian(u):
    """With zeros on the edges. Padding is quicker here than `.at[1:-1, 1:-1].set`."""
    return jnp.pad(u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1], 1)


class Peer:
    def __init__(self, is_gpu):
        self.device = jax.devices("gpu" if is_gpu else "cpu")[0]

    def _both(self, function, *arrays):
        both, arrays = jax.jit(jax.value_and_grad(function)), jax.device_put(arrays, self.device)
        return lambda: jax.block_until_ready(both(*arrays)), lambda pair: np.asarray(pair[1])

    def heat(self, u, rate, steps):
        def function(u):
            u, _ = jax.lax.scan(lambda u, _: (u + rate * laplacian(u), None), u, length=steps)
            return jnp.sum(u * u)

        return self._both(function, u)

    def wave(self, c, start, steps):
        def function(c, start):
            def step(pair, _):
                old, now = pair
                return (now, 2 * now - old + c * laplacian(now)), None

            (_, now), _ = jax.lax.scan(step, (start, start), length=steps)
            return jnp.sum(now * now)

        return self._both(function, c, start)

    def nbody(self, x, m):
        def function(x, m):
            squares = sum((x[:, k, None] - x[:, k]) ** 2 for k in range(3))
            return -jnp.sum(m[:, None] * m * jax.lax.rsqrt(squares + SOFTENING)) / 2

        return self._both(function, x, m)

    def deposit(self, x, m, cells):
        def function(x, m):
            s, t = x[:, 0] * cells, x[:, 1] * cells
            i, j = s.astype(jnp.int32), t.astype(jnp.int32)
            a, b, density = s - i, t - j, jnp.zeros((cells + 1, cells + 1))
            for di, across in enumerate((1 - a, a)):
                for dj, along in enumerate((1 - b, b)):
                    density = density.at[i + di, j + dj].add(m * across * along)
            return jnp.sum(density * density)

        return self._both(function, x, m)
