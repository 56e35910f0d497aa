"""Random kernels, whose results must be Python's: on each device, and after each compiler pass.

`programs` writes them, `compare` runs them, and `shrink` makes one that fails small. `passes` walks
the pipeline and runs the IR after every step, in `ir_interpreter`, which needs no C compiler.

The comparison is exact, for floats too. Three rules in the generator make that fair:

- Floats are multiplied, and summed across iterations, only when they are so short that nothing is
  rounded. Fusing and regrouping then change no bit. Every other operation is correctly rounded.
- A variable keeps one type on all paths, so Python's dynamic types are the compiler's static ones.
- Iterations meet only through updates whose order cannot matter.

The programs of `mixtures` break the second rule on purpose, and are judged more loosely. Those
of `nests` are for the schedules. Every program gets a random one of those that are legal for it.
Those of `arrays` work on whole arrays, and each is called at five shapes. On a device with `d/`
before its name, `derivatives` judges both modes of differentiation instead, of any sort of program.

    python -m tests.fuzz --seeds 0:1000 --devices passes,cpu,opencl --output failures
    python -m tests.fuzz --sort large-nest --devices cpu,opencl,cuda-ir
    python -m tests.fuzz --sort smooth --devices d/opencl
    python -m tests.fuzz failures/123.py
"""
