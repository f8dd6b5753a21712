// Rule: strided-access
// Updates a matrix down its columns. Its rows are 8 KB long, but padding them would leave most of the misses.
#include "../common.h"
enum { N = 2048 };
static int grid[N][N];

KEEP void add(int *first, int along, int across) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) first[i * across + j * along] += i; /* HOT */
}

int main(void) {
#ifndef FIXED
    for (int r = 0; r < 20; r++) add(*grid, N, 1);
#else
    for (int r = 0; r < 20; r++) add(*grid, 1, N);
#endif
    printf("%d\n", grid[5][7] + grid[7][5]);
}
