/* Finds the form and the way that serve a call's arguments, makes its temporaries, and runs it. */

enum { UNSERVED = -1, NEEDS_ROOM = -2, STACK_ANSWER_BYTES = 20 << 10 };

typedef struct {
    const Entry *entry;
    Operand *operands; /* the parameters, and then the rooms of the form that is being tried */
    int count;
    i64 *values, *results;
    const Way *prelude; /* whose scalars are among the values */
} Call;

/* Returns whether the guards hold. */
static int bind_way(const Call *call, const Way *way, i64 *slots) {
    const List *list = (const List *)way->list;
    i64 *slot = slots + FIRST_PARAMETER;
    memcpy(slots, list->rest + list->array_count, 8 * list->slot_count);
    for (const Operand *each = call->operands; each < call->operands + list->array_count; each++) {
        Span span = each->is_apart ? (Span){0} : span_of(each, each->at);
        *slot++ = each->at.memory;
        *slot++ = each->at.address;
        *slot++ = span.start;
        *slot++ = span.stop;
        for (int axis = 0; axis < each->ndim; axis++) *slot++ = each->shape[axis];
        for (int axis = 0; axis < each->ndim; axis++) *slot++ = each->strides[axis];
    }
    for (int n = 0; n < way->scalar_count; n++) {
        if (way->scalars[n] >= 0)
            slot[n] = call->values[way->scalars[n]];
        else
            *(float *)(slot + n) = *(double *)(call->values + ~way->scalars[n]);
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
    if (is_prelude) run_on_host((List *)list, slots, answer);
    int status = is_prelude ? TRIGA_OK : run_list(way, slots, answer);
    uint32_t code = status ? 0 : *(uint32_t *)answer;
    const Message *fault = code ? way->faults + code - 1 : 0;
    const i64 *saved = (const i64 *)answer + STATUS_HEADER_WORDS;
    if (fault && fault->room >= 0)
        status = lengthen(call->operands + call->entry->parameter_count + fault->room, saved);
    if (!status && way->lines) print_log(way, answer + STATUS_BYTES);
    if (!status && fault)
        status = fail_with(is_prelude ? TRIGA_BAD_ARGUMENT : TRIGA_KERNEL_ERROR, fault, saved);
    i64 wanted = 8 * word_count < list->report_bytes ? 8 * word_count : list->report_bytes;
    if (!status) memcpy(words, answer + STATUS_BYTES, wanted);
    if (answer != small) free(answer);
    return status;
}

static uint32_t hash_layouts(const Call *call) {
    uint64_t hash = 0;
    for (const Operand *each = call->operands; each < call->operands + call->count; each++) {
        hash = hash * 31 + (IS_ON_HOST ? 0 : each->at.address & 15);
        for (int axis = 0; axis < each->ndim; axis++)
            hash = hash * 1021 + each->shape[axis] * 31 + each->strides[axis];
    }
    return hash * 0x9e3779b97f4a7c15 >> 32;
}

/* Ways of one form agree wherever several serve, so any may be tried first. But on a GPU the
 * earlier have wider accesses, so there a hint counts only for the layouts that left it. */
static int try_ways(Call *call, Form *form) {
    uint32_t hash = hash_layouts(call), tag = hash << 16, *hint = form->hints + (hash >> 16) % HINTS;
    uint32_t old = __atomic_load_n(hint, __ATOMIC_RELAXED);
    int first = IS_ON_HOST || (old & 0xffff0000) == tag ? old & 0xffff : 0;
    for (int turn = 0; turn < form->way_count; turn++) {
        int number = turn == 0 ? first : turn <= first ? turn - 1 : turn;
        int status =
            try_way(call, form->ways + number, 0, call->results, call->entry->most_results);
        if (status == UNSERVED) continue;
        if (number != first) __atomic_store_n(hint, tag | number, __ATOMIC_RELAXED);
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
    i64 starts[count + 1], total = 0;
    i64 *origins = call->values + 2 * (form->first_derived + form->derived);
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
    for (const Equality *e = form->equalities; e < form->equalities + form->equality_count; e++) {
        i64 other = e->other < 0 ? 0 : call->operands[e->other].shape[e->other_axis];
        if (call->operands[e->array].shape[e->axis] != other + e->more) return UNSERVED;
    }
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
        for (int axis = 0; axis < room->ndim; axis++) {
            operand->shape[axis] = slots[room->lengths[axis]];
            operand->strides[axis] = types[room->type].size;
        }
    }
    return form->guesses ? try_until_room(call, form) : try_with_rooms(call, form);
}

/* A prelude that finds the wrong shapes has the last word only if no later form serves. */
static int try_forms(Call *call, Form **served) {
    int refusal = TRIGA_OK;
    for (int n = 0; n < call->entry->form_count; n++) {
        int status = try_form(call, *served = call->entry->forms + n);
        if (status != UNSERVED && status != TRIGA_BAD_ARGUMENT) return status;
        refusal = status == UNSERVED ? TRIGA_OK : status;
        free_rooms(call);
        call->count = call->entry->parameter_count;
    }
    return refusal ? refusal : fail(TRIGA_BAD_ARGUMENT, "ValueError: the library has no code for "
        "arrays that have these shapes and overlap as these do: export it with them as an example");
}
