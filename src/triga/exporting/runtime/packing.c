/* An array that is copied to a GPU for one call goes without its gaps, as it does from Python.
 * So it takes no more room than it needs, and gets the same code. */

/* Its axes from the slowest to the fastest. */
static void sort_axes(const triga_array *array, int *order) {
    for (int axis = 0; axis < array->ndim; axis++) {
        i64 place = axis, step = llabs(array->strides[axis]);
        for (; place && llabs(array->strides[order[place - 1]]) < step; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

static void exchange_along(const Operand *packed, const int *axes, int count, char *own,
                           char *theirs, int is_return) {
    i64 nbytes = types[packed->type].size, length = count ? packed->shape[*axes] : 1;
    i64 step = count ? packed->original->strides[*axes] : nbytes;
    if (count <= 1 && step == nbytes) {
        memcpy(is_return ? theirs : own, is_return ? own : theirs, length * nbytes);
        return;
    }
    for (i64 n = 0; n < (step ? length : 1); n++)
        exchange_along(packed, axes + 1, count - 1, own + n * packed->strides[*axes],
                       theirs + n * step, is_return);
}

/* Copies the elements from the caller's array to the packed one, or back. */
static void exchange(const Operand *packed, int is_return) {
    int order[TRIGA_MOST_AXES];
    sort_axes(packed->original, order);
    exchange_along(packed, order, packed->ndim, (char *)packed->given.address,
                   packed->original->data, is_return);
}

/* Only where that saves bytes or turns an axis round. An axis with no stride keeps none. */
static int pack(Operand *operand, const triga_array *array, const char *name) {
    int order[TRIGA_MOST_AXES], overflows = 0;
    i64 strides[TRIGA_MOST_AXES], nbytes = types[operand->type].size;
    sort_axes(array, order);
    for (int n = array->ndim; n--;) {
        int axis = order[n];
        strides[axis] = array->strides[axis] ? nbytes : 0;
        if (strides[axis]) overflows |= __builtin_mul_overflow(nbytes, array->shape[axis], &nbytes);
    }
    int is_packed = operand->first == 0 && operand->stop == nbytes;
    if (is_packed || overflows || nbytes > operand->stop - operand->first) return TRIGA_OK;
    void *memory = malloc(nbytes);
    if (!memory) return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: there is no room to pack %s", name);
    memcpy(operand->strides, strides, 8 * array->ndim);
    operand->given = (Pointer){0, (i64)memory};
    operand->first = 0, operand->stop = nbytes, operand->original = array;
    exchange(operand, 0);
    return TRIGA_OK;
}
