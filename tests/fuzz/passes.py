"""Compiles a program one step at a time and runs the IR after each, with no C compiler.

The first step whose outcome is not Python's is the guilty one.
"""

import random
from dataclasses import replace
from functools import partial

import numpy as np

from tests.compiler.support import CUDA, OPENCL, C, describe, layouts_of
from tests.fuzz.ir_interpreter import MOST_TURNS, Machine
from tests.fuzz.ir_operations import C_OPERATIONS, OPERATIONS
from triga.compiler import ArrayProgram, pipeline
from triga.compiler.analysis.scalars import indexing_scalars
from triga.compiler.frontend.translate import translate
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import group_for
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.verifier import verify
from triga.compiler.lower.addresses import flatten_addresses
from triga.compiler.lower.expand import expand
from triga.compiler.lower.multiply_adds import chain_products, fuse_multiply_adds, relax_arithmetic
from triga.compiler.lower.variant import apply_variant, narrow_scalars
from triga.compiler.schedule import cpu, gpu, moves
from triga.compiler.schedule.apply import apply
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.reshape import Reshaper
from triga.compiler.schedule.stage_nest import StageNest
from triga.compiler.signature import Options
from triga.compiler.specialisation import Specialisation
from triga.compiler.transform.promote import promote
from triga.compiler.transform.prune import prune
from triga.compiler.transform.stages import Repeat, split_stages, stages_in
from triga.runtime.launch.arguments import describe_array

# Those that the answer does not depend on, and that need no other to have run.
OPTIONAL = [prune, promote, partial(fuse_multiply_adds, fast_math=False), narrow_scalars]
OPTIONAL_FOR_FAST_MATH = [
    relax_arithmetic,
    chain_products,
    partial(fuse_multiply_adds, fast_math=True),
]


class Steps:
    """Iterating gives, after each step, a function that runs the IR as the kernel would run.

    `name` is that of the latest step to start, so it also names one that raises.
    """

    def __init__(self, function, arguments, launch, seed):
        self.function, self.arguments, self.rng = function, arguments, random.Random(seed)
        self.groups, self.size = launch or (None, None)
        self.name = "translate"
        self.has_variant = self.is_flat = False
        self.operations = OPERATIONS
        self.has_only_short_floats = True
        self.rooms, self.derived = [], ()

    def completed(self, arguments):
        arrays, scalars = _arrays_and_scalars(arguments)
        return [*arrays, *(np.zeros(*room) for room in self.rooms)], [*scalars, *self.derived]

    def __iter__(self):
        arrays, scalars = _arrays_and_scalars(self.arguments)
        described, shapes = list(map(describe, self.arguments)), [a.shape for a in arrays]
        self.kernel = kernel = translate(
            self.function, described, shapes, self.size, Options(), describe_array
        )
        verify(kernel.body)
        if ir.find(kernel.body, ir.Allocate):  # The interpreter knows no temporaries.
            self.name, program = "placement", ArrayProgram(kernel, Options())
            self.derived = program.derived(shapes, scalars)
            shaped = program.shaped(shapes, [*scalars, *self.derived], may_overlap=True)
            self.kernel = kernel = shaped.spec.translation
            self.rooms = list(zip(shaped.shapes, shaped.dtypes, strict=True))
            arrays, scalars = self.completed(self.arguments)
        yield self.runner(lambda machine: machine.run(kernel.body), self.note_long_floats)

        # Fast math regroups sums and assumes finite values, which short floats do not notice.
        for each in OPTIONAL + OPTIONAL_FOR_FAST_MATH * self.has_only_short_floats:
            yield from self.apply([each], kernel.body, "{} alone")
        body = yield from self.apply(pipeline.preparing(kernel), kernel.body, "{} in preparing")

        self.name = "analysis"
        analyser = Specialisation(kernel, body, Options(), indexing_scalars(body))._analyser
        self.analysis = analysis = analyser.analyse(layouts_of(arrays), scalars, self.groups)
        options = Options(fast_math=self.has_only_short_floats and self.rng.random() < 0.5)
        target = self.rng.choice([C, C, CUDA, OPENCL])
        target = replace(target, fma=self.rng.random() < 0.8, float64=self.rng.random() < 0.8)
        passes = pipeline.specialising(analysis.variant, analyser.updates, target)
        body = yield from self.apply(passes, body, "{} in specialising")
        body = yield from self.reshape(body, target)
        passes = pipeline.lowering(analysis.variant, options, target)
        body = yield from self.apply(passes, body, "{} in lowering")

        self.name = "split_stages"
        self.steps = split_stages(body, analysis.variant.aliased)
        stages = list(stages_in(self.steps))
        yield self.runner(partial(_run_unscheduled, self.steps))
        open_ended = self.analysis.variant.open_ended
        aliased = analysis.variant.aliased
        nests = [StageNest(s, any(r.id in open_ended for r in s.regions), aliased) for s in stages]
        yield from (self.on_a_gpu if target.has_groups else self.on_the_cpu)(nests, target)

    def apply(self, passes, block, label):
        for each in passes:
            function = getattr(each, "func", each)
            self.name = label.format(function.__name__)
            before, block = block, pipeline.run([each], block)
            self.has_variant |= function is apply_variant
            self.is_flat |= function is flatten_addresses
            if block is not before:
                yield self.runner(partial(Machine.run, block=block))
        return block

    def reshape(self, body, target):
        self.name, analysis = "reshape", self.analysis
        moved, remarks = Reshaper(body, analysis.variant, target).reshape(
            analysis.inputs, Choices()
        )
        if moved is not body:
            self.name = f"reshape by {[what for _, what, _ in remarks]}"
            self.analysis = analysis.of_reshaped(moved, target)
            yield self.runner(partial(Machine.run, block=moved))
        return moved

    def schedules(self, nests, target, always, sometimes):
        """Any legal moves must give the answer, whether or not a heuristic would propose them."""
        schedules = []
        for nest in nests:
            chosen = [*always(nest), *(move for move in sometimes if self.rng.random() < 0.6)]
            legal = tuple(move for move in chosen if move.is_legal(nest, target))
            schedules.append(moves.Schedule(nest, legal))
        self.name = f"schedule for {target.dialect} by {[each.moves for each in schedules]}"
        return schedules

    def on_the_cpu(self, nests, target):
        stages = [nest.stage for nest in nests]
        lanes = 1 if any(nest.has_lone_items for nest in nests) else self.rng.choice([1, 2, 4, 8])
        target = replace(target, vector_bytes=8 * lanes)
        schedules = self.schedules(
            nests, target, lambda _: [moves.Vectorise(lanes)], [moves.Peel(), moves.Stream(0)]
        )
        chunks, streams = self.rng.randint(1, 3), self.rng.randint(0, 1)
        inputs = {cpu.STREAMING: streams} | {
            stage.pieces: chunks for stage in stages if stage.region
        }

        def run(blocks, machine):
            for number in _turn_by_turn(self.steps, machine):
                block, region = blocks[number], stages[number].region
                for chunk in range(chunks if region else 1):
                    if machine.error is None:
                        machine.run(block, lanes if region else 1, inputs | {cpu.CHUNK: chunk})

        yield from self.finish(apply(schedules, target), run)

    def on_a_gpu(self, nests, target):
        size = self.rng.choice([2, 4, 32])
        stride = moves.StrideGrid(self.rng.choice([1, 3, 12]))
        schedules = self.schedules(
            nests,
            target,
            lambda nest: [
                moves.Group(group_for(nest.team, size)),
                *[stride] * nest.needs_bounded_grid,
            ],
            [moves.Batch(self.rng.choice([2, 4])), stride],
        )

        def run(blocks, machine):
            inputs = {}
            for number in _turn_by_turn(self.steps, machine):
                each, block, stage = schedules[number], blocks[number], nests[number].stage
                extent = stage.extent(self.analysis.extents)
                inputs[stage.pieces] = 0 if stage.region else 1
                for groups, position in gpu.launches(each, extent, target):
                    inputs |= position
                    machine.run_groups(block, groups, gpu.group_size(each), inputs)

        yield from self.finish(apply(schedules, target), run)

    def finish(self, blocks, run):
        yield self.runner(partial(run, blocks))
        schedule = self.name
        for each in pipeline.finishing():
            function = getattr(each, "func", each)
            self.name = f"{function.__name__} after {schedule}"
            self.operations = C_OPERATIONS if function is expand else self.operations
            blocks = [pipeline.run([each], block) for block in blocks]
            yield self.runner(partial(run, blocks))

    def runner(self, run, observe=None):
        def launch(*arguments):
            arrays, scalars = self.completed(arguments)
            machine = Machine(arrays, scalars, self.groups, self.is_flat, self.operations)
            machine.observe = observe or machine.observe
            run(machine)
            return machine.outcome(self.kernel)

        return launch

    def note_long_floats(self, op, values):
        is_short = op.name != "div" and ((abs(values) < 2**12) & (values * 256 % 1 == 0)).all()
        self.has_only_short_floats &= bool(is_short)


def _arrays_and_scalars(arguments):
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    return arrays, [each for each in arguments if np.isscalar(each)]


def _turn_by_turn(steps, machine, first=0):
    """The numbers of the stages that a device starts, with a turn too many where a loop ends."""
    for step in steps:
        if not isinstance(step, Repeat):
            yield first
        elif machine.error is None or (step.can_end and machine.error is machine.end_of_loop):
            most = step.turns and machine.evaluate(step.turns)
            for _ in range(MOST_TURNS if most is None else most):
                is_over = machine.error is not None
                if not (is_over and any(isinstance(inner, Repeat) for inner in step.body)):
                    yield from _turn_by_turn(step.body, machine, first)
                if is_over:
                    break
            if machine.error is machine.end_of_loop:
                assert step.can_end
                machine.error = None
        first += len(list(stages_in([step])))


def _run_unscheduled(steps, machine):
    """Each parallel loop is one piece, whose reductions go through the frame."""
    stages = list(stages_in(steps))
    blocks = list(map(_in_one_piece, stages))
    for number in _turn_by_turn(steps, machine):
        if machine.error is None:
            machine.run(blocks[number], 1, {each.pieces: 1 for each in stages})


def _in_one_piece(stage):
    copy = Rewriter()
    if stage.partials and not stage.region:
        copy.bind(stage.partials.totals, stage.partials.gather(copy.build, 0, 1))
    copy.inline(stage.body)
    if stage.region:
        totals = stage.branch(copy, lambda version: copy.rewrite(version.region))
        if stage.partials:
            stage.partials.store(copy.build, ir.ZERO, totals)
    return copy.build.draft.close()
