/* The reference's two kernels, on all of a trial's cores at once. target/machine/reference.py gives the reasons. */
#include "runner.h"

enum { REPEATS = 4, SIDE = 20, PRODUCTS = 2, RING_PARTS = 8, PART_WORDS = 1 << 17, PAGE_BYTES = 1 << 14 };

/* One core's memory. It starts on a page, so it is aligned alike in every run. */
typedef struct {
    int32_t ring[RING_PARTS][PART_WORDS], factor[SIDE][SIDE], products[PRODUCTS][SIDE][SIDE];
    unsigned next_part;
    volatile int32_t largest;
} Operands;

typedef struct { int cpu; Reading *reading; unsigned long thread; _Atomic int stage; } Job;
enum { READY = 1, FINISHED = 2 };

static Operands *operands_of[MOST_CPUS];
static Job jobs[MOST_CPUS];
static int job_count;

__attribute__((noinline)) static void stream(Operands *own) {
    const int32_t *part = own->ring[own->next_part++ % RING_PARTS];
    int32_t largest = 0;
    for (int at = 0; at < PART_WORDS; at++) largest = part[at] > largest ? part[at] : largest;
    own->largest = largest;
}

/* `volatile` keeps it scalar, and so sensitive to a busy sibling thread. */
__attribute__((noinline)) static void multiply(volatile Operands *own) {
    for (int product = 0; product < PRODUCTS; product++) {
        for (int row = 0; row < SIDE; row++) {
            for (int column = 0; column < SIDE; column++) {
                int32_t sum = 0;
                for (int at = 0; at < SIDE; at++) sum += own->factor[row][at] * own->factor[at][column];
                own->products[product][row][column] = sum;
            }
        }
    }
}

/* The cores keep working while they wait for each other, which a barrier would not do. */
static void meet(Job *job, int stage) {
    job->stage = stage;
    for (Job *other = jobs; other < jobs + job_count; other++)
        while (other->stage < stage) multiply(operands_of[job->cpu]);
}

static void *read_on_core(void *argument) {
    Job *job = argument;
    pin(0, &job->cpu, 1);
    Operands *own = operands_of[job->cpu];
    if (!own) {
        if (posix_memalign((void **)&own, PAGE_BYTES, sizeof *own)) _exit(1);
        operands_of[job->cpu] = memset(own, 1, sizeof *own);
        memset(own->factor, 0, sizeof own->factor);
    }
    int64_t began_ns = now_ns();
    stream(own);
    *job->reading = (Reading){.compute_ns = INT64_MAX, .memory_ns = now_ns() - began_ns};
    meet(job, READY);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        began_ns = now_ns();
        multiply(own);
        int64_t time_ns = now_ns() - began_ns;
        if (time_ns < job->reading->compute_ns) job->reading->compute_ns = time_ns;
    }
    meet(job, FINISHED);
    return NULL;
}

void read_reference(const Cores *cores, Reading *readings) {
    Cores allowed = allowed_cores(0);
    for (job_count = 0; job_count < cores->count; job_count++)
        jobs[job_count] = (Job){.cpu = cores->cpus[job_count], .reading = &readings[job_count]};
    for (int each = 1; each < job_count; each++)
        if (pthread_create(&jobs[each].thread, NULL, read_on_core, &jobs[each])) _exit(1);
    read_on_core(jobs);
    for (int each = 1; each < job_count; each++) pthread_join(jobs[each].thread, NULL);
    pin(0, allowed.cpus, allowed.count);
}
