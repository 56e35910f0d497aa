/* Where an array's bytes lie, and whether two arrays have any in common. */

enum { HOST = -1 }; /* as the `memory` of a `Pointer` that a GPU's library is to copy to or from */
#define LONGEST_AXIS ((i64)1 << 48)

static const struct { const char *name; int size, alignment; } types[] = {
    {"no type", 0, 1}, {"bool", 1, 1},    {"int8", 1, 1},      {"int16", 2, 2},
    {"int32", 4, 4},   {"int64", 8, 8},   {"uint8", 1, 1},     {"uint16", 2, 2},
    {"uint32", 4, 4},  {"uint64", 8, 8},  {"float32", 4, 4},   {"float64", 8, 8},
    {"complex64", 8, 4}, {"complex128", 16, 8}, {"bool", 4, 1},
};

typedef struct {
    Pointer given, at; /* its element (0, ..., 0): as the caller has it, and as kernels do */
    Pointer block;     /* memory that the call has taken for it */
    i64 first, stop;   /* its bytes, counted from that element. They are equal if it is empty */
    int type, ndim;
    int is_written, is_copied;
    int is_apart; /* others' elements lie between its own, but none of them is shared */
    const triga_array *original; /* if `given` is a packed copy of the caller's array */
    i64 shape[TRIGA_MOST_AXES], strides[TRIGA_MOST_AXES];
} Operand;

/* The same bytes, along axes that are as few as can be, and whose strides rise from one byte. */
typedef struct {
    int count, repeats; /* whether some may belong to several elements */
    i64 lengths[TRIGA_MOST_AXES + 1], strides[TRIGA_MOST_AXES + 1];
} Runs;

typedef struct { i64 memory, start, stop; } Span;

static Pointer moved(Pointer pointer, i64 nbytes) {
    return (Pointer){pointer.memory, pointer.address + nbytes};
}

static int is_empty(const Operand *operand) { return operand->first == operand->stop; }

static Span span_of(const Operand *operand, Pointer origin) {
    if (is_empty(operand)) return (Span){0};
    return (Span){origin.memory, origin.address + operand->first, origin.address + operand->stop};
}

static int spans_meet(Span a, Span b) {
    return a.memory == b.memory && a.start < b.stop && b.start < a.stop;
}

/* One span, widened by all that meet it, and by all that meet those. */
static Span cluster_of(Span whole, const Span *spans, int count) {
    for (int n = 0; n < count; n++) {
        if (!spans_meet(whole, spans[n])) continue;
        if (spans[n].start >= whole.start && spans[n].stop <= whole.stop) continue;
        whole.start = spans[n].start < whole.start ? spans[n].start : whole.start;
        whole.stop = spans[n].stop > whole.stop ? spans[n].stop : whole.stop;
        n = -1;
    }
    return whole;
}

/* Returns whether any memory could hold it. */
static int measure(Operand *operand) {
    operand->first = 0;
    operand->stop = types[operand->type].size;
    int is_any = 1, fits = 1;
    for (int axis = 0; axis < operand->ndim; axis++) {
        i64 length = operand->shape[axis], reach = 0;
        if (length < 0 || length > LONGEST_AXIS) return 0;
        is_any &= length > 0;
        fits &= !__builtin_mul_overflow(length - 1, operand->strides[axis], &reach);
        fits &= -LONGEST_AXIS <= reach && reach <= LONGEST_AXIS;
        *(reach < 0 ? &operand->first : &operand->stop) += reach;
    }
    if (!is_any) operand->first = operand->stop = 0;
    return fits || !is_any;
}

static int describe(Operand *operand, const triga_array *array, const char *name) {
    if (array->type < TRIGA_BOOL || array->type > TRIGA_LOGICAL || array->ndim < 0
        || array->ndim > TRIGA_MOST_AXES)
        return fail(TRIGA_BAD_ARGUMENT, "TypeError: %s has no valid type and number of axes", name);
    memset(operand, 0, offsetof(Operand, shape));
    operand->given = operand->at = (Pointer){(i64)array->buffer, (i64)array->data};
    operand->type = array->type;
    operand->ndim = array->ndim;
    i64 bits = operand->at.address;
    for (int axis = 0; axis < array->ndim; axis++) {
        i64 length = operand->shape[axis] = array->shape[axis], stride = array->strides[axis];
        int is_odd = stride & (types[array->type].alignment - 1);
        bits |= operand->strides[axis] = is_odd && length < 2 ? types[array->type].size : stride;
    }
    if (!measure(operand))
        return fail(TRIGA_BAD_ARGUMENT, "ValueError: %s has an impossible length or stride", name);
    if (is_empty(operand)) return TRIGA_OK;
    if (!array->data && !array->buffer)
        return fail(TRIGA_BAD_ARGUMENT, "ValueError: %s is a null pointer", name);
    if (bits & (types[array->type].alignment - 1))
        return fail(TRIGA_BAD_ARGUMENT, "ValueError: the address or a stride of %s is no multiple "
                    "of %d bytes", name, types[array->type].alignment);
    return TRIGA_OK;
}

static Runs runs_of(const Operand *operand) {
    Runs runs;
    runs.count = 1, runs.repeats = 0;
    runs.lengths[0] = types[operand->type].size, runs.strides[0] = 1;
    i64 reach = runs.lengths[0];
    for (unsigned done = 0;;) {
        int next = -1;
        for (int axis = 0; axis < operand->ndim; axis++) {
            if (done >> axis & 1 || operand->shape[axis] < 2) continue;
            if (next < 0 || llabs(operand->strides[axis]) < llabs(operand->strides[next]))
                next = axis;
        }
        if (next < 0) return runs;
        done |= 1u << next;
        i64 length = operand->shape[next], stride = llabs(operand->strides[next]);
        i64 *last_length = runs.lengths + runs.count - 1,
            last_stride = runs.strides[runs.count - 1];
        runs.repeats |= stride < reach;
        reach += (length - 1) * stride;
        if (stride == *last_length * last_stride) {
            *last_length *= length;
        } else if (stride < *last_length * last_stride && stride % last_stride == 0) {
            *last_length += (length - 1) * (stride / last_stride);
        } else {
            runs.lengths[runs.count] = length;
            runs.strides[runs.count++] = stride;
        }
    }
}

/* How far its bytes reach, leaving aside the axes that move them by whole periods. */
static i64 width_within(const Runs *runs, i64 period) {
    i64 width = 1;
    for (int axis = 0; axis < runs->count; axis++)
        if (runs->strides[axis] % period) width += (runs->lengths[axis] - 1) * runs->strides[axis];
    return width;
}

/* A proof that no byte is shared, as between two rows of a matrix that is stored by columns. */
static int are_disjoint(const Operand *a, Pointer at_a, const Operand *b, Pointer at_b) {
    Span one = span_of(a, at_a), other = span_of(b, at_b);
    if (!spans_meet(one, other)) return 1;
    Runs both[2] = {runs_of(a), runs_of(b)};
    for (int side = 0; side < 2; side++) {
        for (int axis = 1; axis < both[side].count; axis++) {
            i64 period = both[side].strides[axis];
            i64 gap = ((other.start - one.start) % period + period) % period;
            if (width_within(both, period) <= gap && gap + width_within(both + 1, period) <= period)
                return 1;
        }
    }
    return 0;
}

typedef int Transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch);

/* Copies an array between two places in which it has the same strides, and no byte beside it. */
static int copy_elements(const Operand *operand, Pointer to, Pointer from, Transfer *transfer) {
    if (is_empty(operand)) return TRIGA_OK;
    Runs runs = runs_of(operand);
    i64 index[TRIGA_MOST_AXES + 1] = {0}, offset = operand->first, width = runs.lengths[0];
    int has_rows = runs.count > 1 && runs.strides[1] >= width && runs.strides[1] < INT32_MAX;
    i64 height = has_rows ? runs.lengths[1] : 1, pitch = has_rows ? runs.strides[1] : width;
    for (;;) {
        int status = transfer(moved(to, offset), moved(from, offset), width, height, pitch);
        int axis = 1 + has_rows;
        for (; axis < runs.count && ++index[axis] == runs.lengths[axis]; axis++) {
            offset -= (runs.lengths[axis] - 1) * runs.strides[axis];
            index[axis] = 0;
        }
        if (status || axis == runs.count) return status;
        offset += runs.strides[axis];
    }
}

/* Kernels write only the first byte of a `logical`, and the others may never have been set. */
static int tidy_row(Pointer row, Pointer unused, i64 width, i64 height, i64 pitch) {
    for (char *start = (char *)row.address; height--; start += pitch)
        for (char *each = start; each < start + width; each += 4)
            if (each[1] | each[2] | each[3]) memset(each + 1, 0, 3);
    return TRIGA_OK;
}

static void tidy_logicals(const Operand *operand) {
    if (operand->type == TRIGA_LOGICAL)
        copy_elements(operand, operand->given, operand->given, tidy_row);
}
