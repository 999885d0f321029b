"""The shares of an iteration that go to the env and to matrix products, convolutions included."""

import argparse
import timeit
from collections import Counter
from contextlib import closing
from time import perf_counter
from unittest.mock import patch

from rlctl import machine
from rlctl.config.compose import compose
from rlctl.engine.native.kernel_calls import KernelCall
from rlctl.engine.native.kernels import Matmul
from rlctl.engine.native.program import Program, steps_for
from rlctl.training.learner import Learner
from rlctl.training.settings import resolve

SECONDS = 2


def product_seconds(program: Program) -> float:
    """Its products alone and at their best, so the share errs on the low side."""
    products = [
        each
        for each in program.plan
        if (isinstance(each.kernel, Matmul) if isinstance(each, KernelCall) else "mm" in each.name)
    ]
    steps = steps_for(products)
    return min(timeit.repeat(lambda: [step() for step in steps], number=1, repeat=9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for rlctl train")
    settings = resolve(compose("device=cpu", *parser.parse_args().overrides))
    calls: Counter[Program] = Counter()
    run = Program.__call__

    def counted(program: Program) -> None:
        calls[program] += 1
        run(program)

    with closing(Learner(settings, machine.cores())) as learner:
        learner.begin()
        started = perf_counter()
        with patch.object(Program, "__call__", counted):
            while (seconds := perf_counter() - started) < SECONDS:
                learner.collect()
                learner.learn()
        products = sum(count * product_seconds(program) for program, count in calls.items())
        print(
            f"{learner.step / seconds:,.0f} steps/s on {learner.arithmetic}: "
            f"env {learner.env_seconds / seconds:.0%}, products {products / seconds:.0%}"
        )


if __name__ == "__main__":
    main()
