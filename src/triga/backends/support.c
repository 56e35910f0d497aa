/* The runtime's own kernels, in what CUDA C and OpenCL C have in common. */

#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define GLOBAL __global
#define FIRST get_global_id(0)
#define STEP get_global_size(0)
#define POINTER(name) __global char *name, long name##_offset
#define AT(name) (name ? (__global Index *)(name + name##_offset) : 0)
typedef long Index;
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define FIRST (blockIdx.x * (long long)blockDim.x + threadIdx.x)
#define STEP (gridDim.x * (long long)blockDim.x)
#define POINTER(name) Index *name
#define AT(name) name
typedef long long Index;
#endif

#define MAX_AXES 8
#define STATUS_WORDS 32

/* Axes run from the fastest to the slowest. Offsets and strides are in bytes. */
typedef struct {
    Index count, axes, word_bytes, target_offset, source_offset;
    Index shape[MAX_AXES], target_strides[MAX_AXES], source_strides[MAX_AXES];
    Index element[2];
} Move;

#define MOVE_WORD(type) do { \
    GLOBAL type *place = (GLOBAL type *)(target + to); \
    type value = source ? *(GLOBAL const type *)(source + from) : (type)move.element[from / 8]; \
    if (!differed) *place = value; \
    else if (*place != value) *place = value, *differed = 1; \
} while (0)

/* Copies a strided array. With no source, it fills the target with `move.element`.
   Given `flag`, it writes only the words that differ, and sets that if there are any.
   Given `status`, as a command is, it does nothing once that block is set. */
KERNEL triga_move(POINTER(status), POINTER(into), POINTER(out_of), POINTER(flag), Move move) {
    if (status && *AT(status)) return;
    GLOBAL char *target = (GLOBAL char *)AT(into);
    GLOBAL const char *source = (GLOBAL const char *)AT(out_of);
    GLOBAL int *differed = (GLOBAL int *)AT(flag);
    for (Index word = FIRST; word < move.count; word += STEP) {
        Index rest = word, to = move.target_offset, from = move.source_offset;
        for (int axis = 0; axis < move.axes; axis++) {
            Index outer = axis + 1 < move.axes ? rest / move.shape[axis] : 0;
            Index index = rest - outer * move.shape[axis];
            to += index * move.target_strides[axis];
            from += index * move.source_strides[axis];
            rest = outer;
        }
        if (move.word_bytes == 8) MOVE_WORD(Index);
        else if (move.word_bytes == 4) MOVE_WORD(int);
        else if (move.word_bytes == 2) MOVE_WORD(short);
        else MOVE_WORD(char);
    }
}

/* Gives a clean status block the failure in another, unless that came after the launch `latest`.
   The upper half of a block's second word says which launch failed: it becomes `serial`. */
typedef struct { Index latest, serial; } Serials;

KERNEL triga_inherit_failure(POINTER(to), POINTER(from), Serials serials) {
    GLOBAL Index *status = AT(to), *earlier = AT(from);
    if (*status || !*earlier || earlier[1] >> 32 > serials.latest) return;
    for (int word = 0; word < STATUS_WORDS; word++) status[word] = earlier[word];
    status[1] = serials.serial << 32 | (earlier[1] & 0xffffffff);
}
