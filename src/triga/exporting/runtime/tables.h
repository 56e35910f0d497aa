/* What `tables.py` writes down about a library's kernels, and the runtime that it hands them to.
 *
 * A call tries its entry's forms in turn, and in each form its ways. It runs the first way whose
 * guards hold. The last forms are general, and have next to no guards.
 */
#include <stddef.h>
#include <stdint.h>

typedef int64_t i64;

/* "{2}" stands for saved number 2, "{2%.3f}" has a format too, and "{{" is a brace. */
typedef struct {
    const char *text;
    const char *types; /* NumPy's letter for each saved number */
    int room;          /* if not negative, this is no error: that temporary needs the saved shape */
} Message;

/* On a GPU, a launch names one of these. On the CPU it names the function itself. */
typedef struct { const char *name; void *handle; } Function;

typedef struct {
    const char *images[2]; /* to try in turn: machine code and then PTX, or only OpenCL C */
    Function *functions;
    int function_count, is_fast_math, is_loaded;
} Code;

enum { MOST_VALUES_OF_A_COPY = 16 }; /* of the entry that hands an array back */
enum { BLAS = 1, SOLVERS = 2, TRANSFORMS = 4, DECOMPOSITIONS = 8 }; /* kinds of routines */

typedef struct {
    i64 *list;
    Code *code;
    const int *scalars; /* which of the call's values each is. A negative one is rounded to float */
    int scalar_count;
    int needs, lacks; /* it serves only if all of the first are there, and not all of the second */
    const Message *faults, *lines;
    i64 log_length_at, log_at;
} Way;

typedef struct { int type, ndim; const int *lengths; /* slots of the form's `sizing` */ } Room;

typedef struct { int first, room; } Source; /* of an output, as `compiler.frontend.outputs` says */

/* The length of one axis is that of another plus `more`. If `other` is negative, it is `more`. */
typedef struct { int array, axis, other, other_axis, more; } Equality;

enum { HINTS = 16 };

typedef struct {
    const Equality *equalities; /* which its guards test too, but less quickly */
    int equality_count;
    const Way *prelude; /* for the host. Its report has `derived` more scalars */
    int first_derived, derived;
    const Way *sizing; /* it has only guards and formulas */
    const Room *rooms;
    int room_count, guesses;
    /* A general form's last room has the cells of its watches, in which the `watched` arrays take
       one for each `grain` bytes. Their origins are the scalars after the derived ones. */
    int has_cells, grain;
    const char *watched;
    const Way *ways;
    int way_count;
    const Source *sources;
    uint32_t hints[HINTS]; /* the ways that served lately, each beside a hash of the layouts */
} Form;

typedef struct { const char *name; int type, ndim, is_written; } Parameter;

typedef struct Entry Entry;
typedef struct { const char *name; int type, ndim; const Entry *copy; } Output;

/* Each scalar has two of the `values`, for a complex number's sake. */
struct Entry {
    const char *place; /* the kernel's name, file and line */
    const Parameter *parameters;
    int parameter_count, constant_count; /* the last parameters are global arrays, compiled in */
    const Output *outputs;
    int output_count;
    Form *forms;
    int form_count, most_rooms, most_results;
};

/* What the kernels were compiled for. */
typedef struct {
    int (*suits_processor)(void);
    const char *device_name;
    int is_for_gpu;
    const char *const *rank_variables;
    const char *const *fallbacks; /* shared libraries that were found at export */
} Build;

extern const Build triga_build;

int triga_call(const Entry *, const triga_array *const *arrays, i64 *values, void *const *outputs);
int triga_enter(const triga_array *), triga_exit(const triga_array *);
int triga_update_host(const triga_array *), triga_update_device(const triga_array *);
int triga_device_array(const triga_array *, triga_array *found);
int triga_set_device(int), triga_set_stream(void *), triga_wait(void);
const char *triga_error(void);

/* A scalar's bits, in the low end of a word. */
static inline i64 triga_word(const void *scalar, size_t nbytes) {
    i64 word = 0;
    __builtin_memcpy(&word, scalar, nbytes);
    return word;
}
