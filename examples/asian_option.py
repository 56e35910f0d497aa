"""Prices an Asian option by Monte Carlo. The paths are the same on every device."""

import math
from statistics import NormalDist
from typing import NamedTuple

import triga as tg


class Option(NamedTuple):
    """A call on the geometric mean of a price at some dates, whose worth is known exactly."""

    spot: float = 100.0
    strike: float = 100.0
    rate: float = 0.05
    volatility: float = 0.2
    years: float = 1.0
    dates: int = 52


@tg.kernel
def price(option, paths, seed):
    """Gives the estimate and its standard error."""
    dt = option.years / option.dates
    trend, spread = (option.rate - option.volatility**2 / 2) * dt, option.volatility * math.sqrt(dt)
    total, squares = 0.0, 0.0
    for path in tg.parallel(paths):
        log_price, log_sum = math.log(option.spot), 0.0
        for date in range(option.dates):
            log_price += trend + spread * tg.random.normal(seed, (path, date))
            log_sum += log_price
        payoff = max(math.exp(log_sum / option.dates) - option.strike, 0.0)
        total += payoff
        squares += payoff**2
    mean, discount = total / paths, math.exp(-option.rate * option.years)
    return discount * mean, discount * math.sqrt((squares / paths - mean**2) / paths)


def exact(option):
    spot, strike, rate, volatility, years, n = option
    mean = math.log(spot / strike) + (rate - volatility**2 / 2) * years * (n + 1) / (2 * n)
    variance = volatility**2 * years * (n + 1) * (2 * n + 1) / (6 * n**2)
    below = NormalDist(0, math.sqrt(variance)).cdf
    worth = math.exp(mean + variance / 2) * below(mean + variance) - below(mean)
    return math.exp(-rate * years) * strike * worth


if __name__ == "__main__":
    estimate, error = price(Option(), 2_000_000, 1)
    print(f"{estimate:.4f} ± {error:.4f}, and exactly {exact(Option()):.4f}")
