/* A library for a GPU: which arrays are on it, and how a list runs there.
 *
 * One call at a time has the device, so that all can share a queue and its scratch memory. Work is
 * queued in order on one stream. A call waits for it only if the host needs something back.
 */

#include <dlfcn.h>

enum { IS_ON_HOST = 0 };

/* `cuda.c` or `opencl.c` defines these. Those that can fail return a status, with its message. */
static int open_device(int number); /* which fills in the queue. A negative number lets it choose */
static int use_stream(void *stream);
static int load_code(Code *code);
static int locate(Pointer given, int *is_on_device, int *is_shared_with_host);
static int transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch);
static int finish(void);
static void flush(void);
static int driver_status(int code, const char *doing);

typedef struct Entered {
    struct Entered *next;
    Operand array;
    int count, is_changed; /* by a kernel, since the host last had all of it */
} Entered;

static pthread_mutex_t device_mutex = PTHREAD_MUTEX_INITIALIZER;
static Queue queue;
static Driver driver;
static const Driver *vendor;
static int wanted_device = -1, is_open, has_callers_stream, must_wait, failure;
static Entered *entered;

/* Among the ranks of this machine, as a launcher has told it. */
static int local_rank(void) {
    for (const char *const *name = triga_build.rank_variables; *name; name++)
        if (getenv(*name) && atoi(getenv(*name)) >= 0) return atoi(getenv(*name));
    return 0;
}

static int launch_loaded(Queue *on, const Kernel *kernel) {
    Kernel loaded = *kernel;
    loaded.function = ((Function *)kernel->function)->handle;
    return vendor->launch(on, &loaded);
}

static void adopt_driver(const Driver *connected) {
    driver = *(vendor = connected);
    driver.launch = launch_loaded;
    queue.driver = &driver;
}

static int begin_call(void) {
    pthread_mutex_lock(&device_mutex);
    int status = is_open ? TRIGA_OK : open_device(wanted_device);
    is_open = !status;
    if (!status) status = driver_status(driver.enter(&queue), "choose the device");
    if (status) pthread_mutex_unlock(&device_mutex);
    must_wait = 0;
    return status;
}

static void end_call(void) {
    flush();
    driver.leave(&queue);
    pthread_mutex_unlock(&device_mutex);
}

/* Lists. */

static int checked(Execution *run, int status, const Kernel *kernel) {
    if (status) failure = driver_status(status, kernel ? "launch a kernel" : "run a kernel");
    return status ? RAISED : FINISHED;
}

static int reserve(i64 nbytes) {
    if (nbytes <= queue.scratch_bytes) return TRIGA_OK;
    give_back(&queue.scratch);
    queue.scratch_bytes = 0;
    int status =
        take(nbytes = nbytes < 1 << 16 ? 1 << 16 : nbytes, &queue.scratch, "scratch memory");
    if (!status)
        status = driver_status(driver.clear(&queue, queue.scratch, STATUS_BYTES), "clear memory");
    if (!status) queue.scratch_bytes = nbytes;
    return status;
}

static int run_list(const Way *way, i64 *slots, char *answer) {
    List *list = (List *)way->list;
    int status = way->code->is_loaded ? TRIGA_OK : load_code(way->code);
    way->code->is_loaded = !status;
    if (status || (status = reserve(STATUS_BYTES + list->frame_bytes))) return status;
    int waits = list->can_fail || list->report_bytes;
    Pointer frame = moved(queue.scratch, STATUS_BYTES);
    memcpy(slots + FRAME, &frame, sizeof frame);
    if (waits) memcpy(slots + STATUS, &queue.scratch, sizeof queue.scratch);
    Execution run = {.list = list, .queue = &queue, .slots = slots};
    failure = TRIGA_OK;
    if (execute_all(&run) != RAISED && waits)
        checked(&run, driver.read(&queue, answer, queue.scratch, STATUS_BYTES + list->report_bytes),
                0);
    if (waits && (failure || *(uint32_t *)answer)) driver.clear(&queue, queue.scratch, 16);
    return failure;
}

/* Entered arrays. */

static Pointer on_host(const Operand *operand) { return (Pointer){HOST, operand->given.address}; }

/* A proof that all of one array's bytes are another's. */
static int lies_within(const Operand *part, const Operand *whole) {
    Runs inner = runs_of(part), outer = runs_of(whole);
    Span span = span_of(part, part->given), around = span_of(whole, whole->given);
    if (span.start < around.start || span.stop > around.stop) return 0;
    i64 last[TRIGA_MOST_AXES + 1], offset = span.start - around.start;
    for (int axis = outer.count; axis--; offset %= outer.strides[axis])
        last[axis] = offset / outer.strides[axis];
    for (int own = 0; own < inner.count; own++) {
        i64 stride = inner.strides[own];
        for (int axis = outer.count; axis--; stride %= outer.strides[axis])
            last[axis] += stride / outer.strides[axis] * (inner.lengths[own] - 1);
    }
    for (int axis = 0; axis < outer.count; axis++)
        if (last[axis] >= outer.lengths[axis]) return 0;
    return 1;
}

/* Sets where it is on the device, if it is there already. */
static int look_up(Operand *operand, const char *name, Entered **home, int *is_there) {
    int is_shared = 0, status = TRIGA_OK;
    *home = 0, *is_there = 1;
    if (is_empty(operand)) return operand->at = (Pointer){0}, TRIGA_OK;
    for (Entered *each = entered; each; each = each->next) {
        const Operand *whole = &each->array;
        if (are_disjoint(operand, operand->given, whole, whole->given)) continue;
        if (!lies_within(operand, whole))
            return fail(TRIGA_BAD_ARGUMENT,
                        "ValueError: only a part of %s has been entered: enter the whole array",
                        name);
        operand->at = moved(whole->at, operand->given.address - whole->given.address);
        return *home = each, TRIGA_OK;
    }
    status = locate(operand->given, is_there, &is_shared);
    must_wait |= *is_there && (is_shared || !has_callers_stream);
    return status;
}

/* It lies in its block as it did in the host's span, and is aligned as it was there. */
static int make_copy(Operand *operand, Span span, Pointer *block, const char *name) {
    span.start &= -16;
    int status =
        block->memory || block->address ? TRIGA_OK : take(span.stop - span.start, block, name);
    if (status) return status;
    operand->at = moved(*block, operand->given.address - span.start);
    must_wait = 1;
    i64 nbytes = operand->stop - operand->first, used = types[operand->type].size;
    for (int axis = 0; axis < operand->ndim; axis++)
        used *= operand->strides[axis] ? operand->shape[axis] : 1;
    if (used < nbytes / 4) return copy_elements(operand, operand->at, on_host(operand), transfer);
    return transfer(moved(operand->at, operand->first), moved(on_host(operand), operand->first),
                    nbytes, 1, nbytes);
}

static int copy_back(const Operand *operand) {
    int status = copy_elements(operand, on_host(operand), operand->at, transfer);
    if (!status && !(status = finish())) tidy_logicals(operand);
    return status;
}

static int add_entered(Operand *operand, const char *name) {
    Entered *new = calloc(1, sizeof *new);
    if (!new) return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: the host has no memory left");
    int status = make_copy(operand, span_of(operand, operand->given), &new->array.block, name);
    Pointer block = new->array.block;
    if (status || (status = finish())) return give_back(&block), free(new), status;
    *new = (Entered){entered, *operand, 1};
    new->array.block = block;
    entered = new;
    return TRIGA_OK;
}

static int is_alone(const Operand *one, const Operand *operands, int count) {
    for (const Operand *other = operands; other < operands + count; other++)
        if (other != one && (one->is_written || other->is_written)
            && !are_disjoint(one, one->given, other, other->given))
            return 0;
    return 1;
}

/* Arrays that overlap on the host share a block, so that they overlap on the device too. */
static int place_operands(const Entry *entry, const triga_array *const *arrays, Operand *operands) {
    int count = entry->parameter_count, status = TRIGA_OK, is_there;
    Span spans[count + 1];
    for (int n = 0; n < count && !status; n++) {
        Entered *home;
        status = look_up(operands + n, entry->parameters[n].name, &home, &is_there);
        if (home) home->is_changed |= operands[n].is_written;
        if (!status && !is_there && n >= count - entry->constant_count)
            status = add_entered(operands + n, entry->parameters[n].name), is_there = 1;
        if (!status && !is_there && is_alone(operands + n, operands, count))
            status = pack(operands + n, arrays[n], entry->parameters[n].name);
        spans[n] = is_there ? (Span){0} : span_of(operands + n, operands[n].given);
        operands[n].is_copied = !is_there;
    }
    for (int n = 0; n < count && !status; n++) {
        Span whole = cluster_of(spans[n], spans, count);
        int first = 0;
        while (first < n && !spans_meet(spans[first], whole)) first++;
        if (operands[n].is_copied)
            status =
                make_copy(operands + n, whole, &operands[first].block, entry->parameters[n].name);
    }
    return status;
}

/* After a failure nothing is copied back. */
static int settle_operands(Operand *operands, int count, int status) {
    for (int n = 0; n < count && !status; n++)
        if (operands[n].is_copied && operands[n].is_written) status = copy_back(operands + n);
    if (must_wait && !status) status = finish();
    for (Operand *each = operands; each < operands + count; each++) {
        give_back(&each->block);
        if (!each->original) continue;
        if (status) finish(); /* as the copy from it may be under way */
        if (!status && each->is_written) exchange(each, 1);
        free((void *)each->given.address);
    }
    return status;
}

static int forget(Entered *home) {
    int status = home->is_changed ? copy_back(&home->array) : TRIGA_OK;
    Entered **link = &entered;
    while (*link != home) link = &(*link)->next;
    *link = home->next;
    give_back(&home->array.block);
    free(home);
    empty_pool();
    return status;
}

enum { ENTER, EXIT, UPDATE_HOST, UPDATE_DEVICE, FIND };

static int manage(int action, Operand *operand) {
    Entered *home;
    int is_there, status = look_up(operand, "the array", &home, &is_there);
    if (status || (is_there && !home)) return status;
    if (!home && action == ENTER) return add_entered(operand, "the array");
    if (!home) return fail(TRIGA_BAD_ARGUMENT, "ValueError: the array has not been entered");
    if (action == ENTER) home->count++;
    if (action == EXIT) return --home->count ? TRIGA_OK : forget(home);
    if (action == FIND) home->is_changed = 1; /* for all that we can know */
    if (action == ENTER || action == FIND) return TRIGA_OK;
    if (action == UPDATE_HOST) status = copy_back(operand);
    if (action == UPDATE_DEVICE
        && !(status = copy_elements(operand, operand->at, on_host(operand), transfer)))
        status = finish();
    if (!status && lies_within(&home->array, operand)) home->is_changed = 0;
    return status;
}

static int with_device(int action, const triga_array *array, triga_array *found) {
    Operand operand;
    int status = describe(&operand, array, "the array");
    if (status || (status = begin_call())) return status;
    status = manage(action, &operand);
    end_call();
    if (status || !found) return status;
    *found = *array;
    found->data = (void *)operand.at.address, found->buffer = (void *)operand.at.memory;
    return TRIGA_OK;
}

int triga_enter(const triga_array *array) { return with_device(ENTER, array, 0); }
int triga_exit(const triga_array *array) { return with_device(EXIT, array, 0); }
int triga_update_host(const triga_array *array) { return with_device(UPDATE_HOST, array, 0); }
int triga_update_device(const triga_array *array) { return with_device(UPDATE_DEVICE, array, 0); }
int triga_device_array(const triga_array *array, triga_array *found) {
    return with_device(FIND, array, found);
}

int triga_wait(void) {
    int status = begin_call();
    if (!status) status = finish(), end_call();
    return status;
}

int triga_set_device(int number) {
    pthread_mutex_lock(&device_mutex);
    int is_late = is_open && number != wanted_device;
    if (!is_late && number >= 0) wanted_device = number;
    pthread_mutex_unlock(&device_mutex);
    if (number < 0) return fail(TRIGA_BAD_ARGUMENT, "ValueError: devices are numbered from 0");
    return is_late ? fail(TRIGA_BAD_ARGUMENT,
                          "ValueError: the device must be set before any other call")
                   : triga_wait();
}

/* Work on the old stream ends first, since it may be using the scratch memory. */
int triga_set_stream(void *stream) {
    int status = is_open ? triga_wait() : TRIGA_OK;
    pthread_mutex_lock(&device_mutex);
    if (!status && !(status = use_stream(stream))) has_callers_stream = stream != 0;
    pthread_mutex_unlock(&device_mutex);
    return status ? status : triga_wait();
}
