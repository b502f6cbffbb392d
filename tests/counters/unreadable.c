/* Makes one file or folder fail, under LD_PRELOAD, as a driver's file in sysfs can.
 *
 *   UNREADABLE=text      each path that holds the text fails
 *   UNREADABLE_ERRNO=n   the errno with which reading or listing it fails
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fails(const char *path) {
    const char *text = getenv("UNREADABLE");
    if (!text || !strstr(path, text)) return 0;
    errno = atoi(getenv("UNREADABLE_ERRNO"));
    return 1;
}

DIR *opendir(const char *path) {
    DIR *(*real)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return fails(path) ? NULL : real(path);
}

ssize_t read(int descriptor, void *buffer, size_t size) {
    static ssize_t (*real)(int, void *, size_t);
    if (!real) real = dlsym(RTLD_NEXT, "read");
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && fails(path) ? -1 : real(descriptor, buffer, size);
}
