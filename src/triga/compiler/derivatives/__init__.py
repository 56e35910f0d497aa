"""Differentiates a program, which gives another program.

This happens once a launch's shapes are settled and its whole-array statements are fused, so that
indices are plain sums and few temporaries are left. What comes out is settled, fused, analysed and
scheduled like any kernel. Levels are taken from the innermost, so derivatives nest.

    levels          runs the passes below, in order
    activity        finds what has a derivative that matters, and refuses what has none
    parallel_loops  leaves only those whose derivative does not depend on their order
    rules           has the derivative of each operation
    forward         computes tangents beside values
    normal_form     numbers the turns of loops, and gives each array one birth
    reverse         transposes each statement, from the last to the first
    savings         decides which values that saves, and which it works out again
    tape, recorder  carry those from the forward sweep to the reverse
    checkpoints     reverses a long loop a block at a time, where `budget` finds that it must
    gathers         turns the scattered sums of a reversed nest into loops over their targets,
                    which `inverses` solves for and `gather_loops` writes
    zeros           keeps a zero derivative from meeting an infinite slope
"""
