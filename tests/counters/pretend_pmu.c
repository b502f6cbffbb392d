/* Stands in for a PMU, under LD_PRELOAD: hardware events become the kernel's task clock.
 *
 *   PRETEND_COUNTERS=n  a group takes at most n hardware events
 *   PRETEND_DEAD=n      the generic hardware event n opens, and never counts
 *   PRETEND_SHARED=1    readings say that the group was on the PMU for half of the time
 *   PRETEND_EVICTED=n   a pinned hardware group is evicted after n reads: it stops, and its leader reads as empty
 *   PRETEND_EVICTED_THREADS=1   a pinned hardware group is evicted from each later thread, which no read reports
 *   PRETEND_OLD_ARM=1   a generic event that names a PMU in its config is refused, as on Arm before Linux 6.6
 *   PRETEND_ERRNO=n     every open fails with that errno
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DESCRIPTORS = 4096 };
static int members[DESCRIPTORS];
static char has_times[DESCRIPTORS], pinned[DESCRIPTORS];
static long reads[DESCRIPTORS];

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static long refuse(int code) {
    errno = code;
    return -1;
}

long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long word[6];
    va_list words;
    va_start(words, number);
    for (int place = 0; place < 6; place++) word[place] = va_arg(words, long);
    va_end(words);
    if (number != SYS_perf_event_open) return real(number, word[0], word[1], word[2], word[3], word[4], word[5]);
    if (setting("PRETEND_ERRNO", 0)) return refuse(setting("PRETEND_ERRNO", 0));

    struct perf_event_attr attr = {0};
    memcpy(&attr, (void *)word[0], PERF_ATTR_SIZE_VER0);
    attr.size = PERF_ATTR_SIZE_VER0;
    int leader = (int)word[3], hardware = attr.type != PERF_TYPE_SOFTWARE;
    int evictable = leader >= 0 ? pinned[leader] : hardware && attr.pinned;
    if (evictable && setting("PRETEND_EVICTED_THREADS", 0)) attr.inherit = 0;
    if (hardware) {
        if (attr.config >> 32 && setting("PRETEND_OLD_ARM", 0)) return refuse(ENOENT);
        if (leader >= 0 && members[leader] >= setting("PRETEND_COUNTERS", 6)) return refuse(EINVAL);
        int dead = attr.type == PERF_TYPE_HARDWARE && (long)attr.config == setting("PRETEND_DEAD", -1);
        attr.type = PERF_TYPE_SOFTWARE;
        attr.config = dead ? PERF_COUNT_SW_DUMMY : PERF_COUNT_SW_TASK_CLOCK;
    }
    long opened = real(number, &attr, word[1], word[2], word[3], word[4]);
    if (opened >= 0 && opened < DESCRIPTORS) {
        members[opened] = reads[opened] = 0;
        pinned[opened] = evictable && leader < 0;
        members[leader >= 0 ? leader : opened] += hardware;
        has_times[opened] = hardware && attr.read_format & PERF_FORMAT_TOTAL_TIME_RUNNING;
    }
    return opened;
}

ssize_t read(int descriptor, void *buffer, size_t size) {
    static ssize_t (*real)(int, void *, size_t);
    if (!real) real = dlsym(RTLD_NEXT, "read");
    long most = setting("PRETEND_EVICTED", 0);
    if (most && descriptor >= 0 && descriptor < DESCRIPTORS && pinned[descriptor] && ++reads[descriptor] > most) {
        ioctl(descriptor, PERF_EVENT_IOC_DISABLE, 0);
        return 0;
    }
    ssize_t got = real(descriptor, buffer, size);
    if (got >= 24 && descriptor < DESCRIPTORS && has_times[descriptor] && setting("PRETEND_SHARED", 0))
        ((uint64_t *)buffer)[2] /= 2;
    return got;
}

int close(int descriptor) {
    static int (*real)(int);
    if (!real) real = dlsym(RTLD_NEXT, "close");
    if (descriptor >= 0 && descriptor < DESCRIPTORS) has_times[descriptor] = pinned[descriptor] = 0;
    return real(descriptor);
}
