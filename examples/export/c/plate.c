/* A square plate with one hot edge, heated until it is steady. By symmetry, its middle then has a
 * quarter of the edge's temperature. */
#include <stdio.h>
#include <stdlib.h>

#include "heat.h"

static void check(int status) {
    if (status == TRIGA_OK) return;
    fprintf(stderr, "%s\n", heat_error());
    exit(1);
}

int main(int count, char **words) {
    int n = count > 1 ? atoi(words[1]) : 65, steps = 0;
    double *now = calloc((size_t)n * n, sizeof *now), *next = calloc((size_t)n * n, sizeof *next);
    if (n < 3 || !now || !next) return fprintf(stderr, "usage: plate [CELLS_ACROSS]\n"), 2;
    for (int j = 0; j < n; j++) now[j] = next[j] = 100;

    triga_array u = TRIGA_ARRAY(now, n, n), v = TRIGA_ARRAY(next, n, n);
    check(heat_enter(u));
    check(heat_enter(v));
    for (double change = 1; change > 1e-9;) {
        for (int pair = 0; pair < 50; pair++, steps += 2) {
            check(heat_step(v, u, 0.2));
            check(heat_step(u, v, 0.2));
        }
        check(heat_distance(u, v, &change));
    }
    check(heat_exit(u));
    check(heat_exit(v));

    printf("After %d steps the middle is at %.4f degrees.\n", steps, now[n / 2 * n + n / 2]);
    free(now);
    free(next);
    return 0;
}
