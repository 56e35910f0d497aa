"""IR to text: one emitter for C, CUDA C and OpenCL C, and its extension to explicit vectors."""
