/* A marker's kernel: it stores the time in a ring. */
#include <stdint.h>
#include <time.h>

struct ring {
    int64_t size, next, ns[];
};

void mark(struct ring *ring) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ring->ns[ring->next] = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
    if (++ring->next == ring->size) ring->next = 0;
}
