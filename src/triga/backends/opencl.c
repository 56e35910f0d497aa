/* OpenCL for the executor. This file is compiled after `cpu/queue.h`, and needs no OpenCL headers. */
#include <dlfcn.h>
#include <stddef.h>

#define NO_EVENTS 0, 0, 0
typedef unsigned Count;

static struct {
    int (*clSetKernelArg)(void *, Count, size_t, const void *);
    int (*clEnqueueNDRangeKernel)(void *, void *, Count, const size_t *, const size_t *,
                                  const size_t *, Count, void *, void *);
    int (*clEnqueueReadBuffer)(void *, void *, Count blocks, size_t, size_t, void *, Count, void *,
                               void *);
    int (*clEnqueueWriteBuffer)(void *, void *, Count blocks, size_t, size_t, const void *, Count,
                                void *, void *);
    int (*clEnqueueFillBuffer)(void *, void *, const void *, size_t, size_t, size_t, Count, void *,
                               void *);
    int (*clFlush)(void *);
} cl;

static int enter(Queue *queue) { return 0; }

static void leave(Queue *queue) {}

/* A kernel takes each pointer as a buffer and an offset. */
static int launch(Queue *queue, const Kernel *kernel) {
    const i64 *halves = (const i64 *)kernel->pointers;
    Count count = 2 * kernel->pointer_count;
    int status = cl.clSetKernelArg(kernel->function, count, 8 * kernel->word_count, kernel->words);
    for (Count n = 0; n < count && !status; n++)
        status = cl.clSetKernelArg(kernel->function, n, 8, halves + n);
    size_t extent[3], size[3];
    for (int d = 0; d < 3; d++) extent[d] = kernel->groups[d] * (size[d] = kernel->size[d]);
    if (status) return status;
    return cl.clEnqueueNDRangeKernel(queue->stream, kernel->function, 3, 0, extent, size, NO_EVENTS);
}

static int read_back(Queue *queue, void *target, Pointer source, i64 nbytes) {
    return cl.clEnqueueReadBuffer(queue->stream, (void *)source.memory, 1, source.address, nbytes,
                                  target, NO_EVENTS);
}

static int clear(Queue *queue, Pointer target, i64 nbytes) {
    return cl.clEnqueueFillBuffer(queue->stream, (void *)target.memory, &(char){0}, 1,
                                  target.address, nbytes, NO_EVENTS);
}

static int write_out(Queue *queue, Pointer target, const void *source, i64 nbytes) {
    return cl.clEnqueueWriteBuffer(queue->stream, (void *)target.memory, 0, target.address, nbytes,
                                   source, NO_EVENTS);
}

static int flush(Queue *queue) { return cl.clFlush(queue->stream); }

const Driver *triga_connect(void *library) {
    static const Driver driver = {enter, leave, launch, read_back, clear, write_out, .flush = flush};
#define FIND(name) (cl.name = dlsym(library, #name))
    int is_whole = FIND(clSetKernelArg) && FIND(clEnqueueNDRangeKernel) && FIND(clEnqueueReadBuffer)
        && FIND(clEnqueueWriteBuffer) && FIND(clEnqueueFillBuffer) && FIND(clFlush);
    return is_whole ? &driver : 0;
}
