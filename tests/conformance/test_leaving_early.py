"""Ways of leaving a loop or a function on which random kernels found the compiler wrong."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check


def test_an_inner_function_may_follow_an_early_exit(device):
    @tg.kernel
    def halve_the_even(a):
        for i in tg.parallel(len(a)):
            if a[i] % 2:
                continue

            def half(x):
                return x // 2

            a[i] = half(a[i])

    check(halve_the_even, np.arange(20))


def test_a_loop_may_end_only_by_raising(device):
    @tg.kernel
    def complain(a):
        for i in tg.parallel(len(a)):
            if a[i] < 0:
                steps = 0
                while True:
                    steps += 1
                    if steps > -a[i]:
                        raise ValueError(f"after {steps} steps")

    complain(np.arange(20))
    with pytest.raises(ValueError, match="after 4 steps"):
        complain(np.array([1, 2, -3, 4]))
