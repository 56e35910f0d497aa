"""Split launches against their targets, with shares left to the balance.

    python benchmarks/split.py --devices sim+sim        # like devices: 95% of the model
    python benchmarks/split.py --devices cpu+cuda       # unlike ones: 97% of the faster alone
    python benchmarks/split.py --devices cuda --memory 1GiB --work jacobi     # streaming

The model is the sum of the devices' own rates. Each device alone and all together take turns.
Devices that share a memory bus cannot reach it, so they are also timed side by side, each with
arrays of its own and nothing to exchange.
`triga bench split` sweeps the shares instead.
"""

import argparse
import contextvars
import itertools
import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import triga as tg
from triga.cli.bench import workloads
from triga.cli.bench.timing import default_size, seconds_for
from triga.cli.tables import figure


class Contender:
    """A workload in a `tg.on` block that stays open, as the balance lasts only as long as that."""

    def __init__(self, spec, work, size, memory=None):
        self.name = spec + f" under {memory}" * bool(memory)
        self.rates, self._context, self._block = (
            [],
            contextvars.Context(),
            tg.on(spec, None, memory),
        )
        self._context.run(self._block.__enter__)
        self.workload = self._context.run(workloads.WORKLOADS[work], size)

    def step(self):
        self._context.run(self.workload.step)

    def time(self, seconds):
        taken = self._context.run(seconds_for, self.workload.step, seconds)
        self.rates.append(self.workload.amount / taken)

    @property
    def rate(self):
        return statistics.median(self.rates)


def side_by_side(contenders, seconds):
    """The sum of their rates, when each has a thread to launch its steps."""

    def steps(contender, count):
        for _ in range(count):
            contender.step()

    count = math.ceil(seconds * contenders[0].rate / contenders[0].workload.amount)
    with ThreadPoolExecutor(len(contenders)) as threads:

        def all_steps():
            list(threads.map(steps, contenders, itertools.repeat(count)))

        taken = seconds_for(all_steps, 0)
    return count * sum(each.workload.amount for each in contenders) / taken


def check_answers(spec, memory):
    u, results = np.random.default_rng(0).random((1024, 512)), []
    for where in [("cpu",), (spec, [1] * len(tg.devices(spec)), memory and u.nbytes)]:
        with tg.on(*where):
            a, b = tg.array(u), tg.array(u)
            for _ in range(3):
                workloads.sweep(b, a)
                workloads.sweep(a, b)
            results.append(a.numpy())
    np.testing.assert_array_equal(*results)


def compare(spec, work, size, *, memory=None, rounds=3, seconds=0.3, only_last=False):
    devices = [device.spec for device in tg.devices(spec)]
    alone = [Contender(device, work, size) for device in devices[-1 if only_last else 0 :]]
    together = Contender(spec, work, size, memory)
    share_a_bus, unlinked = len(alone) > 1 and all(name.startswith("sim") for name in devices), []
    for _ in range(rounds):
        for contender in (*alone, together):
            contender.time(seconds)
        unlinked += [side_by_side(alone, seconds)] if share_a_bus else []
    rates = ", ".join(f"{each.name} {figure(each.rate)}" for each in (*alone, together))
    best, model = max(each.rate for each in alone), sum(each.rate for each in alone)
    verdict = f"{together.rate / best:.1%} of the best alone"
    verdict += f", {together.rate / model:.1%} of the model" * (len(alone) > 1)
    if unlinked:
        verdict += f", {together.rate / statistics.median(unlinked):.1%} of them side by side"
    print(f"{work}, size {size}, {together.workload.unit}: {rates}; {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--devices", default="sim+sim")
    parser.add_argument("--memory", help="a cap for the devices together, and not for each alone")
    parser.add_argument("--work", nargs="+", default=["jacobi", "hydro"])
    parser.add_argument("--size", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--only-last", action="store_true", help="time no other device alone")
    options = vars(parser.parse_args())
    spec, works, size = (options.pop(name) for name in ("devices", "work", "size"))
    check_answers(spec, options["memory"])
    with tg.on(spec):
        size = size or default_size()
    for work in works:
        compare(spec, work, size, **options)


if __name__ == "__main__":
    main()
