/* A stream, as the executor sees it. `queue.py` declares the same struct. */
#include <stdint.h>

typedef int64_t i64;

enum { STATUS_BYTES = 256 };

/* `memory` is zero, except on OpenCL: there it is a buffer, and `address` an offset into it. */
typedef struct { i64 memory, address; } Pointer;

typedef struct {
    void *function;
    i64 groups[3], size[3], pointer_count, word_count;
    Pointer *pointers;
    i64 *words;
} Kernel;

typedef struct Queue Queue;

/* Each returns its driver's status, which is zero for success. The last six may be absent. */
typedef struct {
    int (*enter)(Queue *);
    void (*leave)(Queue *);
    int (*launch)(Queue *, const Kernel *);
    int (*read)(Queue *, void *target, Pointer source, i64 nbytes); /* waits for the stream */
    int (*clear)(Queue *, Pointer, i64 nbytes);
    int (*write)(Queue *, Pointer target, const void *source, i64 nbytes);
    int (*signal)(Queue *, void *event);
    int (*follow)(Queue *, void *event); /* holds back the stream, and not the host */
    int (*begin_graph)(Queue *);
    int (*end_graph)(Queue *, void **graph); /* replaces any that is there */
    int (*launch_graph)(Queue *, void *graph);
    int (*flush)(Queue *); /* starts the work so far, if the driver may be holding it back */
} Driver;

struct Queue {
    const Driver *driver; /* none for the CPU */
    void *owner;          /* the stream in Python */
    i64 is_parallel;      /* the CPU may use all its threads */
    void *stream, *context;
    Pointer scratch; /* a status block that is kept clean, and then the frame */
    i64 scratch_bytes;
    void *landing; /* pinned memory, through which small reads are quicker */
    i64 landing_bytes;
    Queue *recorder; /* the stream on which graphs are captured */
    i64 has_switched_context;
    i64 turns_ahead; /* of loops, since the host last let the device catch up */
};
