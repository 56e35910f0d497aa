"""One launch over several devices, or through one that is too small for it.

A launch is cut into *pieces*, and each is submitted as an ordinary job with its own boxes. That is
all it takes to be right. Iterations may run in any order, and the runtime orders jobs that conflict
and moves what is stale, so a poor cut can only cost time. The rest is about choosing a good one:

    cut        where arrays are cut; every kernel that uses them follows
    balance    each device's share, from measured speeds
    arrange    turns a launch and a cut into pieces, once
    anchors    finds the array that a loop walks along
    fitting    cuts a piece further until it fits its device's memory
    launch     takes a launch through all that, and `pieces` submits the result
    assign     does the same for fills and copies
"""
