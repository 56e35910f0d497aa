"""From a call of a kernel to work on a device.

    arguments  takes the call apart
    plan       knows what a launch of such shapes and scalars touches
    linking    makes its command list
    dispatch   sends it to a `single` device, or has it `split`

A split launch is cut into *pieces* by `arrange`, and each is submitted as an ordinary job with its
own boxes. That is all it takes to be right. Iterations may run in any order, and the runtime orders
jobs that conflict and moves what is stale, so a poor cut can only cost time. Pieces that recur are
then submitted together, as a `slabs.relay`, which moves their halos by commands.
"""
