"""Arrays, tasks and launches: everything between a call in Python and a device's stream.

A call becomes a `Job`, which names the boxes of each array that it reads and writes. `submit` takes
jobs one at a time, in program order, and settles everything there and then: `residence` finds room
on the device, `coherence` adds the copies that are needed, and `graph` orders the result after the
earlier work that it conflicts with. `lanes` and `streams` then run what is ready, in any order.

So the *coherence state* always says what will hold once all pending work is done. It is only
touched under `monitor`, and the threads that run work never look at it. Small work on arrays
that are on its device already needs no job: see `memory/lease.py`.
"""
