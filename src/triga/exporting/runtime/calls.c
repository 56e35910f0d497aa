/* A call of a kernel: checks its arguments, has `forms.c` run it, and hands back its results. */

static int call_entry(const Entry *, const triga_array *const *arrays, i64 *values,
                      void *const *outputs);

static int read_arguments(const Entry *entry, const triga_array *const *arrays, Operand *operands) {
    for (int n = 0; n < entry->parameter_count; n++) {
        const Parameter *wanted = entry->parameters + n;
        Operand *each = operands + n;
        int status = describe(each, arrays[n], wanted->name);
        if (status) return status;
        if ((each->type == TRIGA_LOGICAL ? TRIGA_BOOL : each->type) != wanted->type
            || each->ndim != wanted->ndim)
            return fail(TRIGA_BAD_ARGUMENT, "TypeError: %s must hold %s on %d axes, not %s on %d",
                        wanted->name, types[wanted->type].name, wanted->ndim,
                        types[each->type].name, each->ndim);
        each->is_written = wanted->is_written;
        if (each->is_written && !is_empty(each) && runs_of(each).repeats)
            return fail(TRIGA_BAD_ARGUMENT, "ValueError: %s is written, but its strides may bring "
                        "several indices to one element", wanted->name);
    }
    return TRIGA_OK;
}

/* Guards compare only spans, and would send two rows of one Fortran matrix to the slowest code. */
static void find_apart(Operand *operands, int count) {
    for (Operand *one = operands; one < operands + count; one++) {
        int is_among = 0, is_shared = 0;
        for (const Operand *other = operands; other < operands + count; other++) {
            if (other == one || !(one->is_written || other->is_written)) continue;
            if (!spans_meet(span_of(one, one->at), span_of(other, other->at))) continue;
            is_among = 1;
            is_shared = is_shared || !are_disjoint(one, one->at, other, other->at);
        }
        one->is_apart = is_among && !is_shared;
    }
}

/* An array with no memory gets some. Its first axis is the fastest if its first stride is set. */
static int allocate_result(triga_array *array, const triga_array *made) {
    i64 nbytes = types[made->type].size;
    int is_by_columns = array->strides[0] != 0;
    *array = *made;
    for (int n = 0; n < made->ndim; n++) {
        int axis = is_by_columns ? n : made->ndim - 1 - n;
        array->strides[axis] = nbytes;
        nbytes *= made->shape[axis];
    }
    array->buffer = 0;
    if ((array->data = malloc(nbytes ? nbytes : 1))) return TRIGA_OK;
    return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: there is no room for a result of %lld bytes",
                (long long)nbytes);
}

static int deliver_array(const Output *output, const Operand *room, const i64 *shape,
                         triga_array *array) {
    triga_array made = {(void *)room->at.address, (void *)room->at.memory, output->type,
                        output->ndim};
    memcpy(made.shape, shape, 8 * made.ndim);
    memcpy(made.strides, room->strides, 8 * made.ndim);
    int is_new = !array->data && !array->buffer && !array->type;
    int status = is_new ? allocate_result(array, &made) : TRIGA_OK;
    for (int axis = 0; axis < made.ndim && array->ndim == made.ndim && !status; axis++)
        if (array->shape[axis] != shape[axis])
            status = fail(TRIGA_BAD_ARGUMENT, "ValueError: axis %d of %s has length %lld, but that "
                          "of the array given for it has %lld", axis, output->name,
                          (long long)shape[axis], (long long)array->shape[axis]);
    i64 values[MOST_VALUES_OF_A_COPY];
    if (!status)
        status = call_entry(output->copy, (const triga_array *[]){array, &made}, values, 0);
    if (status && is_new) free(array->data), array->data = 0, array->type = 0;
    return status;
}

/* Each half of a complex number has a word of its own. Outputs that are null are not wanted. */
static int deliver(const Call *call, const Form *form, void *const *outputs) {
    int status = TRIGA_OK;
    for (int n = 0; n < call->entry->output_count && !status; n++) {
        const Output *output = call->entry->outputs + n;
        const i64 *words = call->results + form->sources[n].first;
        const Operand *room = call->operands + call->entry->parameter_count + form->sources[n].room;
        int part = types[output->type].alignment;
        if (!outputs[n]) continue;
        if (output->copy) status = deliver_array(output, room, words, outputs[n]);
        for (int done = 0; !output->copy && done < types[output->type].size; done += part)
            memcpy((char *)outputs[n] + done, words++, part);
    }
    return status;
}

static int call_entry(const Entry *entry, const triga_array *const *arrays, i64 *values,
                      void *const *outputs) {
    Operand operands[entry->parameter_count + entry->most_rooms + 1];
    i64 results[entry->most_results + 1];
    Call call = {entry, operands, entry->parameter_count, values, results};
    Form *form = 0;
    int status = read_arguments(entry, arrays, operands);
    if (status) return status;
    if (!(status = place_operands(entry, arrays, operands))) {
        find_apart(operands, entry->parameter_count);
        status = try_forms(&call, &form);
    }
    status = settle_operands(operands, entry->parameter_count, status);
    if (!status) status = deliver(&call, form, outputs);
    free_rooms(&call);
    return status;
}

int triga_call(const Entry *entry, const triga_array *const *arrays, i64 *values,
               void *const *outputs) {
    int status = begin_call();
    if (!status) {
        status = call_entry(entry, arrays, values, outputs);
        end_call();
    }
    if (status && status != TRIGA_KERNEL_ERROR) add_place(entry->place);
    return status;
}
