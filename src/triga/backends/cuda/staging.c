/* Copies rows between a pinned slot and ordinary memory, with stores that bypass the cache.
 *
 * A plain store first reads the line that it is about to overwrite. memcpy avoids that only for a
 * single run of many megabytes, and the rows of a tile are far shorter.
 */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX__
#include <immintrin.h>

enum { LINE = 64, AHEAD = 2048 };

static void copy_row(char *target, const char *source, size_t nbytes) {
    size_t done = -(uintptr_t)target % LINE;
    done = done < nbytes ? done : nbytes;
    memcpy(target, source, done);
    for (; done + LINE <= nbytes; done += LINE) {
        if (done + AHEAD < nbytes) _mm_prefetch(source + done + AHEAD, _MM_HINT_T1);
        const __m256i *from = (const __m256i *)(source + done);
        __m256i low = _mm256_loadu_si256(from), high = _mm256_loadu_si256(from + 1);
        _mm256_stream_si256((__m256i *)(target + done), low);
        _mm256_stream_si256((__m256i *)(target + done) + 1, high);
    }
    memcpy(target + done, source + done, nbytes - done);
}
#else
#define copy_row memcpy
#define _mm_sfence()
#endif

void triga_copy_rows(char *target, ptrdiff_t target_stride, const char *source,
                     ptrdiff_t source_stride, ptrdiff_t rows, ptrdiff_t nbytes) {
    for (ptrdiff_t row = 0; row < rows; row++)
        copy_row(target + row * target_stride, source + row * source_stride, nbytes);
    _mm_sfence(); /* such stores are not ordered with the one that says that they are done */
}
