/* A call of a kernel: checks its arguments, finds the way that serves them, and runs it. */

enum { UNSERVED = -1, NEEDS_ROOM = -2, STACK_ANSWER_BYTES = 20 << 10 };

typedef struct {
    const Entry *entry;
    Operand *operands; /* the parameters, and then the rooms of the form that is being tried */
    int count;
    i64 *values, *results;
    const Way *prelude; /* whose scalars are among the values */
} Call;

static int call_entry(const Entry *, const triga_array *const *arrays, i64 *values,
                      void *const *outputs);

/* Returns whether the guards hold. */
static int bind_way(const Call *call, const Way *way, i64 *slots) {
    const List *list = (const List *)way->list;
    i64 *slot = (i64 *)memcpy(slots, list->rest + list->array_count, 8 * list->slot_count)
                + FIRST_PARAMETER;
    for (const Operand *each = call->operands; each < call->operands + list->array_count; each++) {
        Span span = each->is_apart ? (Span){0} : span_of(each, each->at);
        *slot++ = each->at.memory, *slot++ = each->at.address, *slot++ = span.start,
        *slot++ = span.stop;
        for (int axis = 0; axis < each->ndim; axis++) *slot++ = each->shape[axis];
        for (int axis = 0; axis < each->ndim; axis++) *slot++ = each->strides[axis];
    }
    for (const int *scalar = way->scalars; scalar < way->scalars + way->scalar_count;
         scalar++, slot++) {
        if (*scalar >= 0)
            *slot = call->values[*scalar];
        else
            *(float *)slot = *(double *)(call->values + ~*scalar);
    }
    return bind(list, slots);
}

static i64 slot_count(const Way *way) { return ((const List *)way->list)->slot_count; }

/* A temporary has turned out too short. It at least doubles, so that a loop ends soon. */
static int lengthen(Operand *room, const i64 *needed) {
    for (int axis = 0; axis < room->ndim; axis++) {
        i64 doubled = 2 * room->shape[axis];
        if (needed[axis] > room->shape[axis])
            room->shape[axis] = needed[axis] > doubled ? needed[axis] : doubled;
    }
    return NEEDS_ROOM;
}

/* The start of the report goes to `words`. A prelude runs on the host, whatever the device. */
static int try_way(Call *call, const Way *way, int is_prelude, i64 *words, i64 word_count) {
    const List *list = (const List *)way->list;
    i64 slots[slot_count(way)];
    if (!bind_way(call, way, slots)) return UNSERVED;
    if ((way->needs && !has_routines(way->needs)) || (way->lacks && has_routines(way->lacks)))
        return UNSERVED;

    _Alignas(64) char small[STACK_ANSWER_BYTES];
    i64 nbytes = STATUS_BYTES + (IS_ON_HOST || is_prelude ? list->frame_bytes : list->report_bytes);
    char *answer = small;
    if (nbytes > STACK_ANSWER_BYTES && posix_memalign((void **)&answer, 64, nbytes))
        return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: there is no room for %lld bytes",
                    (long long)nbytes);
    memset(answer, 0, 16);
    int status = is_prelude ? run_on_host((List *)list, slots, answer),
        0                   : run_list(way, slots, answer);
    const Message *fault =
        !status && *(uint32_t *)answer ? way->faults + *(uint32_t *)answer - 1 : 0;
    const i64 *saved = (const i64 *)answer + STATUS_HEADER_WORDS;
    if (fault && fault->room >= 0)
        status = lengthen(call->operands + call->entry->parameter_count + fault->room, saved);
    if (!status && way->lines) print_log(way, answer + STATUS_BYTES);
    if (!status && fault)
        status = fail_with(is_prelude ? TRIGA_BAD_ARGUMENT : TRIGA_KERNEL_ERROR, fault, saved);
    if (!status)
        memcpy(words, answer + STATUS_BYTES,
               8 * word_count < list->report_bytes ? 8 * word_count : list->report_bytes);
    if (answer != small) free(answer);
    return status;
}

/* Ways of one form agree wherever several serve. But on a GPU the earlier have wider accesses. */
static int try_ways(Call *call, Form *form) {
    int latest = IS_ON_HOST ? __atomic_load_n(&form->latest, __ATOMIC_RELAXED) : 0;
    for (int turn = 0; turn < form->way_count; turn++) {
        int number = turn == 0 ? latest : turn <= latest ? turn - 1 : turn;
        int status =
            try_way(call, form->ways + number, 0, call->results, call->entry->most_results);
        if (status == UNSERVED) continue;
        if (number != latest) __atomic_store_n(&form->latest, number, __ATOMIC_RELAXED);
        return status;
    }
    return UNSERVED;
}

static int make_room(Operand *room) {
    i64 nbytes = types[room->type].size;
    int fits = 1;
    for (int axis = room->ndim; axis--;) {
        room->strides[axis] = nbytes;
        fits &= !__builtin_mul_overflow(nbytes, room->shape[axis] ? room->shape[axis] : 1, &nbytes);
    }
    if (!fits || !measure(room))
        return fail(TRIGA_OUT_OF_MEMORY,
                    "MemoryError: the kernel makes an array that no memory could hold");
    int status = take(room->stop, &room->block, "an array that the kernel makes");
    room->at = room->block;
    return status;
}

/* The watched arrays' bytes are laid end to end, but those that overlap still do. */
static void count_cells(Call *call, const Form *form) {
    int count = call->count - 1;
    Span spans[count + 1], clusters[count + 1];
    i64 starts[count + 1], total = 0,
                           *origins = call->values + 2 * (form->first_derived + form->derived);
    for (int n = 0; n < count; n++)
        spans[n] = form->watched[n] ? span_of(call->operands + n, call->operands[n].at) : (Span){0};
    for (int n = 0; n < count; n++) {
        int first = 0;
        clusters[n] = cluster_of(spans[n], spans, count);
        clusters[n].start &= -(i64)form->grain;
        while (first < n && !spans_meet(clusters[first], clusters[n])) first++;
        starts[n] = first < n ? starts[first] : total;
        if (first == n) total += (clusters[n].stop - clusters[n].start + 15) & -16;
        origins[2 * n] = starts[n] + call->operands[n].at.address - clusters[n].start;
    }
    call->operands[count].shape[0] = total / form->grain;
}

static void free_rooms(Call *call) {
    for (int n = call->entry->parameter_count; n < call->count; n++)
        give_back(&call->operands[n].block);
}

static int try_with_rooms(Call *call, Form *form) {
    int status = TRIGA_OK;
    free_rooms(call);
    for (int n = call->entry->parameter_count; n < call->count && !status; n++) {
        int is_cells = form->has_cells && n == call->count - 1;
        if (is_cells && form->watched) count_cells(call, form);
        if (!is_cells || form->watched) status = make_room(call->operands + n);
    }
    return status ? status : try_ways(call, form);
}

/* What the kernel writes is saved first, and put back before each further try. */
static int try_until_room(Call *call, Form *form) {
    int count = call->entry->parameter_count, status = TRIGA_OK;
    Pointer saved[count + 1];
    memset(saved, 0, sizeof saved);
    for (int n = 0; n < count && !status; n++) {
        const Operand *each = call->operands + n;
        if (each->is_written)
            status = take(each->stop - each->first, saved + n, "a copy of an argument");
        if (each->is_written && !status)
            status = copy_elements(each, moved(saved[n], -each->first), each->at, transfer);
    }
    while (!status && (status = try_with_rooms(call, form)) == NEEDS_ROOM) {
        status = TRIGA_OK;
        for (int n = 0; n < count && !status; n++) {
            const Operand *each = call->operands + n;
            if (each->is_written)
                status = copy_elements(each, each->at, moved(saved[n], -each->first), transfer);
        }
    }
    for (int n = 0; n < count; n++) give_back(saved + n);
    return status;
}

static int try_form(Call *call, Form *form) {
    if (form->prelude && form->prelude != call->prelude) {
        i64 derived[form->derived + 1];
        int status = try_way(call, form->prelude, 1, derived, form->derived);
        if (status) return status;
        for (int n = 0; n < form->derived; n++)
            call->values[2 * (form->first_derived + n)] = derived[n];
    }
    call->prelude = form->prelude;
    if (!form->sizing) return try_ways(call, form);
    i64 slots[slot_count(form->sizing)];
    if (!bind_way(call, form->sizing, slots)) return UNSERVED;
    for (const Room *room = form->rooms; room < form->rooms + form->room_count; room++) {
        Operand *operand = memset(call->operands + call->count++, 0, offsetof(Operand, shape));
        operand->type = room->type, operand->ndim = room->ndim;
        for (int axis = 0; axis < room->ndim; axis++)
            operand->shape[axis] = slots[room->lengths[axis]],
            operand->strides[axis] = types[room->type].size;
    }
    return form->guesses ? try_until_room(call, form) : try_with_rooms(call, form);
}

/* A prelude that finds the wrong shapes has the last word only if no later form serves. */
static int try_forms(Call *call, const Form **served) {
    int refusal = TRIGA_OK;
    for (Form *form = call->entry->forms; form < call->entry->forms + call->entry->form_count;
         form++) {
        int status = try_form(call, form);
        if (status != UNSERVED && status != TRIGA_BAD_ARGUMENT) return *served = form, status;
        refusal = status == UNSERVED ? TRIGA_OK : status;
        free_rooms(call);
        call->count = call->entry->parameter_count;
    }
    return refusal ? refusal : fail(TRIGA_BAD_ARGUMENT, "ValueError: the library has no code for "
        "arrays that have these shapes and overlap as these do: export it with them as an example");
}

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
            status =
                fail(TRIGA_BAD_ARGUMENT,
                     "ValueError: axis %d of %s has length %lld, but that of the array "
                     "given for it has %lld",
                     axis, output->name, (long long)shape[axis], (long long)array->shape[axis]);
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
        if (outputs[n] && output->copy) status = deliver_array(output, room, words, outputs[n]);
        for (int done = 0; outputs[n] && !output->copy && done < types[output->type].size;
             done += part)
            memcpy((char *)outputs[n] + done, words++, part);
    }
    return status;
}

static int call_entry(const Entry *entry, const triga_array *const *arrays, i64 *values,
                      void *const *outputs) {
    Operand operands[entry->parameter_count + entry->most_rooms + 1];
    i64 results[entry->most_results + 1];
    Call call = {entry, operands, entry->parameter_count, values, results};
    const Form *form = 0;
    int status = read_arguments(entry, arrays, operands);
    if (status) return status;
    if (!(status = place_operands(entry, operands))) {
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
