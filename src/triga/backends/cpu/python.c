/* How Python runs a command list. This file is compiled after `executor.c`. */

/* The fields of a NumPy array after its header, which are part of NumPy's stable ABI. */
typedef struct {
    char *data;
    int dimensions;
    i64 *shape, *strides;
    void *base;
    struct { char before[24]; i64 itemsize; } *dtype; /* this too follows a header */
} NumpyArray;

static void place_numpy_array(i64 *slots, char *object) {
    NumpyArray *array = (NumpyArray *)(object + python->header_bytes);
    typeof(array->dtype) dtype = (void *)((char *)array->dtype + python->header_bytes);
    i64 start = (i64)array->data, stop = start + dtype->itemsize, is_empty = 0;
    for (int axis = 0; axis < array->dimensions; axis++) {
        i64 length = slots[4 + axis] = array->shape[axis];
        i64 stride = slots[4 + array->dimensions + axis] = array->strides[axis];
        *(stride < 0 ? &start : &stop) += (length - 1) * stride;
        is_empty |= !length;
    }
    slots[1] = (i64)array->data;
    slots[2] = is_empty ? 0 : start;
    slots[3] = is_empty ? 0 : stop;
}

/* Each array is a NumPy array, or a packed `Placement`. */
static void place_parameters(const List *list, i64 *slots, void *arrays, void *scalars) {
    slots += FIRST_PARAMETER;
    for (i64 number = 0; number < list->array_count; number++) {
        char *array = python->list_item(arrays, number);
        i64 count = 4 + 2 * list->rest[number];
        if (((void **)(array + python->header_bytes))[-1] == python->bytes_type)
            memcpy(slots, python->bytes_data(array), 8 * count);
        else
            place_numpy_array(slots, array);
        slots += count;
    }
    memcpy(slots, python->bytes_data(scalars), python->bytes_length(scalars));
}

static int finish_in_python(Execution *run, void *result) {
    if (result) python->release(result);
    python->release_gil();
    return result ? FINISHED : RAISED;
}

static int checked(Execution *run, int status, const Kernel *kernel) {
    if (!status) return FINISHED;
    python->take_gil(run->launch.thread_state);
    i64 items = kernel ? kernel->size[0] * kernel->size[1] * kernel->size[2] : 0;
    return finish_in_python(run, python->call_method(run->queue->owner, "refuse", "iL", status, items));
}

static int call_python(Execution *run, void *object, const char *method, const char *format, void *first,
                       i64 second) {
    Post *post = pthread_getspecific(post_key);
    pthread_setspecific(post_key, 0); /* nothing may jump out of Python */
    pthread_cleanup_push(unlist, &run->launch); /* at exit, Python ends a daemon thread here */
    python->take_gil(run->launch.thread_state);
    pthread_cleanup_pop(0);
    int outcome = finish_in_python(run, method ? python->call_method(object, method, format, first, second)
                                               : python->call_with(object, first, 0));
    pthread_setspecific(post_key, post);
    return outcome;
}

static int call(Execution *run, void *function, const i64 *request) {
    void *stream = run->queue->owner;
    return function ? call_python(run, function, 0, 0, stream, 0)
                    : call_python(run, stream, "run_routine", "n", (void *)request, 0);
}

/* Whole runs. These are called with the GIL, and leave the status and the report in `answer`. */

static int run_on_host(Execution *run, char *answer) {
    volatile int outcome = RAISED;
    Post post;
    post.launch = &run->launch;
    run->slots[STATUS + 1] = (i64)answer;
    run->slots[FRAME + 1] = (i64)answer + STATUS_BYTES;
    if (!may_begin(&run->launch)) return RAISED;
    begin_launch(&run->launch);
    if (!sigsetjmp(post.way_out, 0)) {
        pthread_setspecific(post_key, &post);
        outcome = execute_all(run);
    }
    pthread_setspecific(post_key, 0);
    end_launch(&run->launch);
    return run->launch.is_stopped ? RAISED : outcome;
}

static int run_on_device(Execution *run, char *answer) {
    Queue *queue = run->queue;
    const Driver *driver = queue->driver;
    run->launch.thread_state = python->release_gil();
    int outcome = checked(run, driver->enter(queue), 0);
    if (!outcome) {
        outcome = execute_all(run);
        if (answer && outcome != RAISED) {
            i64 nbytes = STATUS_BYTES + run->list->report_bytes;
            outcome = checked(run, driver->read(queue, answer, queue->scratch, nbytes), 0);
        }
        if (answer && (outcome || *(uint32_t *)answer)) driver->clear(queue, queue->scratch, 16);
        driver->leave(queue);
    }
    python->take_gil(run->launch.thread_state);
    settle_sigints(&run->launch);
    return outcome;
}

static int communicate(Execution *run, const i64 *command);

static void *shared(void *object) { return python->keep(object), object; }

static void *bind_and_run(List *list, i64 *slots, void **arguments, i64 count) {
    Queue *queue = python->to_pointer(arguments[0]);
    memcpy(slots, list->rest + list->array_count, 8 * list->slot_count);
    place_parameters(list, slots, arguments[1], arguments[2]);
    int is_on_device = queue && queue->driver, is_deferred = is_on_device && count > 3;
    int waits = !is_deferred && (list->can_fail || list->report_bytes);
    if (is_on_device) {
        if (queue->scratch_bytes < STATUS_BYTES + list->frame_bytes) return shared(python->no);
        slots[FRAME] = queue->scratch.memory;
        slots[FRAME + 1] = queue->scratch.address + STATUS_BYTES;
        if (waits) memcpy(slots + STATUS, &queue->scratch, sizeof(Pointer));
    }
    if (is_deferred) {
        memcpy(slots + STATUS, python->bytes_data(arguments[3]), sizeof(Pointer));
        slots[SERIAL] = (i64)python->to_pointer(arguments[4]);
    }
    if (!bind(list, slots)) return shared(python->no);
    if (!queue) return shared(python->none);

    _Alignas(64) char small[1024];
    i64 nbytes = STATUS_BYTES + (is_on_device ? list->report_bytes : list->frame_bytes);
    char *answer = nbytes <= sizeof small ? small : malloc(nbytes);
    if (!answer) return python->no_memory();
    memset(answer, 0, 16);
    Execution run = {list, queue, slots, {.caller = pthread_self()}, .communicate = communicate};
    int outcome = is_on_device ? run_on_device(&run, waits ? answer : 0) : run_on_host(&run, answer);
    void *result = outcome == RAISED ? 0
                   : list->report_bytes || *(uint32_t *)answer
                       ? python->new_bytes(answer, STATUS_BYTES + list->report_bytes)
                       : shared(python->none);
    if (answer != small) free(answer);
    return result;
}

/* A function of Python's, which `executor.py` describes as `Run`. */
void *triga_run(void *code, void **arguments, i64 count) {
    List *list = (List *)python->bytearray_data(code);
    i64 few[1024], *slots = list->slot_count <= 1024 ? few : malloc(8 * list->slot_count);
    void *result = slots ? bind_and_run(list, slots, arguments, count) : python->no_memory();
    if (slots != few) free(slots);
    return result;
}
