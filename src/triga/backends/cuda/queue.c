/* CUDA for the executor. This file is compiled after `cpu/queue.h`, and needs no CUDA headers. */
#include <dlfcn.h>
#include <string.h>

enum { RELAXED_CAPTURE = 2 };

static struct {
    int (*cuCtxGetCurrent)(void **);
    int (*cuCtxPushCurrent_v2)(void *);
    int (*cuCtxPopCurrent_v2)(void **);
    int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned shared_bytes, void *stream, const void **parameters, void **);
    int (*cuMemcpyDtoHAsync_v2)(void *, i64, size_t, void *);
    int (*cuMemcpyHtoDAsync_v2)(i64, const void *, size_t, void *);
    int (*cuEventRecord)(void *, void *);
    int (*cuStreamWaitEvent)(void *, void *, unsigned);
    int (*cuMemsetD8Async)(i64, unsigned char, size_t, void *);
    int (*cuStreamSynchronize)(void *);
    int (*cuStreamBeginCapture_v2)(void *, int);
    int (*cuStreamEndCapture)(void *, void **);
    int (*cuGraphInstantiateWithFlags)(void **, void *, unsigned long long);
    int (*cuGraphDestroy)(void *);
    int (*cuGraphExecDestroy)(void *);
    int (*cuGraphLaunch)(void *, void *);
} cu;

/* Another library's choice of GPU is put back afterwards. */
static int enter(Queue *queue) {
    void *current;
    int status = cu.cuCtxGetCurrent(&current);
    queue->has_switched_context = !status && current != queue->context;
    return queue->has_switched_context ? cu.cuCtxPushCurrent_v2(queue->context) : status;
}

static void leave(Queue *queue) {
    void *ours;
    if (queue->has_switched_context) cu.cuCtxPopCurrent_v2(&ours);
}

static int launch(Queue *queue, const Kernel *kernel) {
    const void *parameters[kernel->pointer_count + 1];
    for (i64 n = 0; n < kernel->pointer_count; n++) parameters[n] = &kernel->pointers[n].address;
    parameters[kernel->pointer_count] = kernel->words;
    const i64 *groups = kernel->groups, *size = kernel->size;
    return cu.cuLaunchKernel(kernel->function, groups[0], groups[1], groups[2], size[0], size[1],
                             size[2], 0, queue->stream, parameters, 0);
}

static int read_back(Queue *queue, void *target, Pointer source, i64 nbytes) {
    void *landing = nbytes <= queue->landing_bytes ? queue->landing : target;
    int status = cu.cuMemcpyDtoHAsync_v2(landing, source.address, nbytes, queue->stream);
    if (!status) status = cu.cuStreamSynchronize(queue->stream);
    if (!status && landing != target) memcpy(target, landing, nbytes);
    return status;
}

static int clear(Queue *queue, Pointer target, i64 nbytes) {
    return cu.cuMemsetD8Async(target.address, 0, nbytes, queue->stream);
}

static int write_out(Queue *queue, Pointer target, const void *source, i64 nbytes) {
    return cu.cuMemcpyHtoDAsync_v2(target.address, source, nbytes, queue->stream);
}

static int signal_event(Queue *queue, void *event) { return cu.cuEventRecord(event, queue->stream); }

static int follow(Queue *queue, void *event) { return cu.cuStreamWaitEvent(queue->stream, event, 0); }

static int begin_graph(Queue *queue) {
    return cu.cuStreamBeginCapture_v2(queue->stream, RELAXED_CAPTURE);
}

/* With nowhere to put the graph, the capture is only ended. */
static int end_graph(Queue *queue, void **executable) {
    void *graph = 0, *made;
    int status = cu.cuStreamEndCapture(queue->stream, &graph);
    if (!status && executable && !(status = cu.cuGraphInstantiateWithFlags(&made, graph, 0))) {
        if (*executable) cu.cuGraphExecDestroy(*executable); /* its launches still finish */
        *executable = made;
    }
    if (graph) cu.cuGraphDestroy(graph);
    return status;
}

static int launch_graph(Queue *queue, void *graph) { return cu.cuGraphLaunch(graph, queue->stream); }

const Driver *triga_connect(void *library) {
    static const Driver driver = {enter, leave, launch, read_back, clear, write_out,
                                  signal_event, follow, begin_graph, end_graph, launch_graph};
#define FIND(name) (cu.name = dlsym(library, #name))
    int is_whole = FIND(cuCtxGetCurrent) && FIND(cuCtxPushCurrent_v2) && FIND(cuCtxPopCurrent_v2)
        && FIND(cuLaunchKernel) && FIND(cuMemcpyDtoHAsync_v2) && FIND(cuMemsetD8Async)
        && FIND(cuMemcpyHtoDAsync_v2) && FIND(cuEventRecord) && FIND(cuStreamWaitEvent)
        && FIND(cuStreamSynchronize) && FIND(cuStreamBeginCapture_v2) && FIND(cuStreamEndCapture)
        && FIND(cuGraphInstantiateWithFlags) && FIND(cuGraphDestroy) && FIND(cuGraphExecDestroy)
        && FIND(cuGraphLaunch);
    return is_whole ? &driver : 0;
}
