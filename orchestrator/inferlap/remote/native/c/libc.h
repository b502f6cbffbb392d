/* All that the program takes from the C library.
 *
 * Only the NDK has Android's headers, so these declarations replace them. Every build uses them, so the tests on Linux
 * cover them too. They hold only what glibc and 64-bit Android lay out alike, on x86-64 and on Arm.
 * build.py makes the stub libraries for Android from this file, so keep each function on a line of its own.
 */
#pragma once
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EINTR = 4, EAGAIN = 11 };
enum { O_RDONLY = 0, O_RDWR = 2, O_CREAT = 0100, O_TRUNC = 01000, O_NONBLOCK = 04000, O_CLOEXEC = 02000000 };
enum { F_SETFD = 2, F_SETFL = 4, SEEK_SET = 0, SEEK_END = 2, LOCK_EX = 2, LOCK_NB = 4 };
enum { POLLIN = 1, POLLOUT = 4, AF_UNIX = 1, SOCK_STREAM = 1 };
enum { SIGHUP = 1, SIGINT = 2, SIGKILL = 9, SIGPIPE = 13, SIGTERM = 15, SIGCONT = 18, SIGSTOP = 19 };
enum { WNOHANG = 1, WUNTRACED = 2, PR_SET_PDEATHSIG = 1, RUSAGE_SELF = 0, PRIO_PROCESS = 0, RTLD_NOW = 2 };
enum { CLOCK_MONOTONIC = 1, CLOCK_PROCESS_CPUTIME_ID = 2 };

struct timespec { long secs, ns; };
struct pollfd { int descriptor; short wanted, happened; };
struct rusage { long earlier_fields[16], voluntary_switches, involuntary_switches; };
struct dirent { long inode, offset; unsigned short length; unsigned char type; char name[256]; };

#ifdef __ANDROID__
int *__errno(void);
#define errno (*__errno())
#else
int *__errno_location(void);
#define errno (*__errno_location())
#endif

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
char *dlerror(void);

void *realloc(void *memory, size_t bytes);
int posix_memalign(void **memory, size_t alignment, size_t bytes);
void free(void *memory);
void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
void *memchr(const void *in, int byte, size_t bytes);
size_t strlen(const char *text);
int strcmp(const char *one, const char *other);
int strncmp(const char *one, const char *other, size_t bytes);
char *strchr(const char *text, int byte);
char *strstr(const char *text, const char *part);
long long strtoll(const char *text, char **end, int base);
int vasprintf(char **text, const char *format, va_list values);
char *strerror(int number);
void qsort(void *items, size_t count, size_t bytes, int compare(const void *, const void *));

int open(const char *path, int flags, ...);
int close(int descriptor);
ptrdiff_t read(int descriptor, void *to, size_t bytes);
ptrdiff_t write(int descriptor, const void *from, size_t bytes);
long lseek(int descriptor, long offset, int whence);
int ftruncate(int descriptor, long bytes);
int unlink(const char *path);
int dup2(int from, int to);
int fcntl(int descriptor, int command, ...);
int flock(int descriptor, int operation);
int poll(struct pollfd *descriptors, unsigned long count, int ms);
int socketpair(int domain, int type, int protocol, int ends[2]);
void *opendir(const char *path);
struct dirent *readdir(void *folder);
int closedir(void *folder);

int fork(void);
int execvp(const char *program, char *const words[]);
_Noreturn void _exit(int status);
int waitpid(int pid, int *status, int options);
int getpid(void);
int getppid(void);
int setpgid(int pid, int group);
int kill(int pid, int number);
void *signal(int number, void handler(int));
int prctl(int option, ...);
int setenv(const char *name, const char *value, int overwrite);
int getrusage(int who, struct rusage *usage);
int getpriority(int which, unsigned who);
int clock_gettime(int clock, struct timespec *now);
int sched_setaffinity(int thread, size_t bytes, const void *mask);
int sched_getaffinity(int thread, size_t bytes, void *mask);
int sched_yield(void);
int pthread_create(unsigned long *thread, const void *attributes, void *work(void *), void *argument);
int pthread_join(unsigned long thread, void **result);
