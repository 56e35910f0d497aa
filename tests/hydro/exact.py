"""The exact solution of a Riemann problem, from the wave curves and a bracketing root finder."""

import numpy as np
from scipy.optimize import brentq


def velocity_jump(state, p, gamma):
    """The change in velocity across the wave that takes a gas (ρ, u, p) to the pressure `p`."""
    rho, _, p0 = state
    if p > p0:
        return (p - p0) / np.sqrt(0.5 * rho * ((gamma + 1) * p + (gamma - 1) * p0))
    return 2 * np.sqrt(gamma * p0 / rho) / (gamma - 1) * ((p / p0) ** (0.5 - 0.5 / gamma) - 1)


def star(left, right, gamma):
    """The pressure and the velocity between the two waves."""

    def gap(p):
        return velocity_jump(left, p, gamma) + velocity_jump(right, p, gamma) + right[1] - left[1]

    p = brentq(gap, 0, 1e20, xtol=1e-30, maxiter=500)
    return p, left[1] - velocity_jump(left, p, gamma)


def left_of_the_contact(state, p_star, u_star, speed, gamma):
    rho, u, p = state
    c = np.sqrt(gamma * p / rho)
    if p_star > p:
        more, less = gamma + 1, gamma - 1
        rho_star = rho * (more * p_star + less * p) / (less * p_star + more * p)
        shock = (rho_star * u_star - rho * u) / (rho_star - rho)
        return np.where(speed < shock, *np.array([state, (rho_star, u_star, p_star)])[:, :, None])
    c_star = c * (p_star / p) ** (0.5 - 0.5 / gamma)
    speed = np.clip(speed, u - c, u_star - c_star)
    local = (2 * c + (gamma - 1) * (u - speed)) / (gamma + 1)
    compression = (local / c) ** (2 / (gamma - 1))
    return np.array([rho * compression, speed + local, p * compression**gamma])


def solution(left, right, speed, gamma=1.4):
    """(ρ, u, p) along the rays x/t = `speed`."""
    p, u = star(left, right, gamma)
    flip = np.array([1, -1, 1])
    mirrored = left_of_the_contact(flip * right, p, -u, -speed, gamma) * flip[:, None]
    return np.where(speed < u, left_of_the_contact(left, p, u, speed, gamma), mirrored)
