"""Random legal schedules, and a stand-in for the CUDA device that most machines lack."""

import random
from unittest import mock

from tests.compiler.support import Launch
from tests.fuzz.ir_interpreter import MOST_TURNS, Machine
from tests.fuzz.ir_operations import C_OPERATIONS
from triga.compiler.program import StageLoop
from triga.compiler.schedule.choices import Choices
from triga.compiler.signature import Target

# Without these, most loops of a small nest stay serial, and no further move is open to them.
EAGER = {"parallel": True, "serial": False}


def at_random(seed):
    """In this context, heuristics get any of the values that they call legal. Some seeds leave all.

    A decision does not depend on its line, so that shrinking a program keeps its schedule.
    """
    pick, rng = Choices.pick, random.Random(seed)
    boldness, settled = rng.choice([0, 0.3, 0.6, 0.6, 1, 1]), rng.choice([{}, EAGER, EAGER])

    def pick_at_random(choices, at, name, default, among):
        among = list(among)
        rng = random.Random(f"{seed} {name} {default} {among}")
        picked = rng.choice([default, *among]) if rng.random() < boldness else default
        if settled and isinstance(default, bool) and name != "unnest" and rng.random() < 0.5:
            picked = True  # Few moves pay at these sizes.
        return pick(choices, at, name, settled.get(name, picked), [default, *among])

    return mock.patch.object(Choices, "pick", pick_at_random)


def as_placed(function, *arguments):
    """Interprets a kernel once its temporaries are fused or placed, with no schedule."""
    launch = Launch(function, *arguments)
    machine = Machine(launch.all_arrays, list(launch.scalars.values()), None)
    machine.run(launch.compiled._body)
    return machine.outcome(launch.compiled.translation)


def as_on_cuda(function, grid, units, *arguments):
    """Interprets the very stages that CUDA would be given, and watches them for races."""
    launch = Launch(function, *arguments, grid=grid)
    target = Target("cuda", has_shuffles=True, compute_units=units)
    program = launch.compiled.program(launch.analysis, target)
    arrays, module = launch.all_arrays, program._module
    machine = Machine(arrays, list(launch.scalars.values()), launch.groups, True, C_OPERATIONS)
    machine.watches_all_memory = True
    bodies = {each.name: each.body for each in module.functions}

    def run(calls):
        for call in calls:
            if not isinstance(call, StageLoop):
                words = dict(zip(module.words, call.words, strict=True))
                machine.run_groups(bodies[call.name], call.groups, call.size, words)
            else:  # The stage before a loop may have ended it already.
                for _ in range(machine.evaluate(call.turns) if call.turns else MOST_TURNS):
                    if machine.error is None:
                        run(call.body)
                if call.can_end and machine.error is machine.end_of_loop:
                    machine.error = None

    run(program.launches(launch.analysis))
    return machine.outcome(launch.compiled.translation)
