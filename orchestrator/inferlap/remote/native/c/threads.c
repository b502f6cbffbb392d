/* Where a process's threads run, and how long they waited for a core, by the rules of target/trial/threads.py. */
#include "runner.h"

/* A thread with less of the process's CPU time is housekeeping, not part of a pool. */
#define BUSY_SHARE 0.05

/* Both kinds of processor are little-endian, so the kernel's mask can be addressed by the byte. */
typedef unsigned char Mask[MOST_CPUS / 8];

Cores cores_in(const char *list) {
    Cores cores = {0};
    for (char *at = (char *)list; *at && cores.count < MOST_CPUS; at += *at == ',')
        cores.cpus[cores.count++] = (int)strtoll(at, &at, 10);
    return cores;
}

static Cores cores_of(const Mask mask) {
    Cores cores = {0};
    for (int cpu = 0; cpu < MOST_CPUS; cpu++)
        if (mask[cpu / 8] >> cpu % 8 & 1) cores.cpus[cores.count++] = cpu;
    return cores;
}

Cores allowed_cores(int thread) {
    Mask mask = {0};
    sched_getaffinity(thread, sizeof mask, mask);
    return cores_of(mask);
}

bool pin(int thread, const int *cpus, int count) {
    Mask mask = {0};
    for (int each = 0; each < count; each++) mask[cpus[each] / 8] |= 1 << cpus[each] % 8;
    return sched_setaffinity(thread, sizeof mask, mask) == 0;
}

/* On a kernel that keeps no such times, they are all 0. */
void read_schedules(Schedules *found) {
    static Buffer text;
    void *folder = opendir("/proc/self/task");
    found->count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder)) && found->count < MOST_THREADS;) {
        Schedule thread = {.id = (int)number_in(entry->name)};
        if (!thread.id) continue;
        char *path = formatted("/proc/self/task/%d/schedstat", thread.id), *rest;
        text.length = 0;
        append_file(&text, open(path, O_RDONLY | O_CLOEXEC));
        thread.ran_ns = strtoll(text.bytes, &rest, 10);
        thread.waited_ns = number_in(rest);
        found->threads[found->count++] = thread;
        free(path);
    }
    if (folder) closedir(folder);
}

static const Schedules *schedules_since(const Schedules *before) {
    static Schedules now;
    read_schedules(&now);
    for (Schedule *thread = now.threads; thread < now.threads + now.count; thread++) {
        for (const Schedule *then = before->threads; then < before->threads + before->count; then++) {
            if (then->id == thread->id) thread->ran_ns -= then->ran_ns, thread->waited_ns -= then->waited_ns;
        }
    }
    return &now;
}

/* Gives the main thread the first core and its pool the rest, unless the main thread only waits for the pool. */
void pin_apart(const Cores *cores, const Schedules *since) {
    const Schedules *all = schedules_since(since);
    const Schedule *end = all->threads + all->count;
    int64_t sum_ns = 0, most_ns = 0, main_ns = 0;
    int busy = 0;
    for (const Schedule *thread = all->threads; thread < end; thread++) {
        sum_ns += thread->ran_ns;
        if (thread->ran_ns > most_ns) most_ns = thread->ran_ns;
        if (thread->id == getpid()) main_ns = thread->ran_ns;
    }
    for (const Schedule *thread = all->threads; thread < end; thread++) busy += thread->ran_ns > BUSY_SHARE * sum_ns;
    if (cores->count < 2 || busy > cores->count || 2 * main_ns <= most_ns) return;
    for (const Schedule *thread = all->threads; thread < end; thread++) {
        if (thread->id == getpid()) pin(thread->id, cores->cpus, 1);
        else pin(thread->id, cores->cpus + 1, cores->count - 1);
    }
}

/* A line for each thread, with the cores that it may use. */
void say_threads(void) {
    static Schedules all;
    read_schedules(&all);
    for (int each = 0; each < all.count; each++) {
        Cores cores = allowed_cores(all.threads[each].id);
        say("thread");
        for (int core = 0; core < cores.count; core++) say_number(cores.cpus[core]);
        say_end();
    }
}

static struct { Schedules schedules; long sleeps; int64_t cpu_ns, wall_ns; } watch;

static long sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.voluntary_switches;
}

void start_watch(void) {
    read_schedules(&watch.schedules);
    watch.sleeps = sleeps();
    watch.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    watch.wall_ns = now_ns();
}

/* On one core, wall time that is not CPU time was lost, unless a thread slept by choice. Otherwise only waits count. */
void say_usage(int cores) {
    int64_t wall_ns = now_ns() - watch.wall_ns, cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - watch.cpu_ns;
    int64_t lost_ns = cores == 1 ? wall_ns - cpu_ns : wall_ns;
    if (cores > 1 || sleeps() > watch.sleeps) {
        const Schedules *all = schedules_since(&watch.schedules);
        int64_t longest_ns = 0;
        for (int each = 0; each < all->count; each++)
            if (all->threads[each].waited_ns > longest_ns) longest_ns = all->threads[each].waited_ns;
        if (longest_ns < lost_ns) lost_ns = longest_ns;
    }
    say_number(wall_ns), say_number(cpu_ns), say_number(lost_ns);
}
