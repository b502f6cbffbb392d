/* Answers a node's requests. As in target/serving.py, it ends all that it started when the node falls silent. */
#include "runner.h"

#define SILENCE_NS (20 * SECS)
/* Sending wakes adbd or sshd, perhaps during a turn. So heartbeats are answered only after this long a silence. */
#define QUIET_NS (9 * SECS)
#define SCRIPT_NS (15 * SECS)
enum { GLANCE_MS = 500 };

static Buffer requests, locks;
static int64_t heard_ns, sent_ns;
static volatile bool told_to_stop;
static bool leaving, sending;
static char *script_at_end;

int spawn(char **words, int output, int channel) {
    int parent = getpid(), pid = fork();
    if (pid) return pid;
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    if (getppid() != parent) _exit(1);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0), dup2(output, 1), dup2(output, 2);
    if (channel >= 0) dup2(channel, CHANNEL), fcntl(CHANNEL, F_SETFD, 0);
    /* The words before the program that have an = are variables, as in a shell. */
    for (char *value; **words != '/' && (value = strchr(*words, '=')); words++) {
        *value = 0;
        setenv(*words, value + 1, true);
    }
    execvp(*words, words);
    _exit(127);
}

static void run_script(char *script) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0, ends)) return;
    int pid = spawn((char *[]){"sh", "-c", script, NULL}, ends[1], -1);
    close(ends[1]);
    Buffer output = {0};
    char piece[4096];
    for (int64_t deadline_ns = now_ns() + SCRIPT_NS; now_ns() < deadline_ns;) {
        if (!await(ends[0], POLLIN, GLANCE_MS)) continue;
        ptrdiff_t length = read(ends[0], piece, sizeof piece);
        if (length <= 0) break;
        append(&output, piece, length);
    }
    if (pid > 0) kill(-pid, SIGKILL), waitpid(pid, NULL, 0);
    close(ends[0]);
    say("output"), say_bytes(output.bytes, output.length), say_end();
    free(output.bytes);
}

static _Noreturn void leave(void) {
    leaving = true;
    end_trials();
    run_script(script_at_end);
    _exit(0);
}

static void hear(void) {
    char piece[4096];
    ptrdiff_t length = read(0, piece, sizeof piece);
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (length <= 0) leave();
    append(&requests, piece, length);
    heard_ns = now_ns();
    if (!sending && heard_ns - sent_ns > QUIET_NS && write(1, "\n", 1) == 1) sent_ns = heard_ns;
}

bool await(int descriptor, short event, int ms) {
    struct pollfd watched[] = {{descriptor, event, 0}, {leaving ? -1 : 0, POLLIN, 0}};
    poll(watched, COUNT(watched), ms);
    if (watched[1].happened) hear();
    if (!leaving && (told_to_stop || now_ns() - heard_ns > SILENCE_NS)) leave();
    return watched[0].happened;
}

void send_replies(void) {
    size_t whole = unsent.length, done = 0;
    while (whole && unsent.bytes[whole - 1] != '\n') whole--;
    for (sending = true; done < whole && !leaving;) {
        ptrdiff_t length = write(1, unsent.bytes + done, whole - done);
        if (length > 0) done += length;
        else if (errno == EAGAIN || errno == EINTR) await(1, POLLOUT, GLANCE_MS);
        else leave();
    }
    drop_first(&unsent, whole);
    sending = false, sent_ns = now_ns();
}

/* Takes the locks of target/machine/locks.py, so that a sweep through Python waits for this one too. */
static void lock(char **paths) {
    for (bool told = false; *paths; paths++) {
        int folder = open(*paths, O_RDONLY | O_CLOEXEC);
        append(&locks, &folder, sizeof folder);
        while (folder < 0 || flock(folder, LOCK_EX | LOCK_NB)) {
            if (errno != EAGAIN) {
                say("unlockable"), say_text(strerror(errno)), say_end();
                return;
            }
            if (!told) say("waiting\n"), send_replies();
            told = true;
            await(-1, 0, GLANCE_MS);
        }
    }
}

static void unlock(void) {
    for (size_t each = 0; each < locks.length / sizeof(int); each++) close(((int *)locks.bytes)[each]);
    locks.length = 0;
}

static int digit(char character) { return character <= '9' ? character - '0' : character - 'a' + 10; }

/* The words of the next request, and NULL after them. The list and the words are one allocation. */
static char **next_request(void) {
    char *end;
    while (!requests.length || !(end = memchr(requests.bytes, '\n', requests.length))) await(-1, 0, GLANCE_MS);
    size_t length = end - requests.bytes, count = 1;
    for (char *at = requests.bytes; at < end; at++) count += *at == ' ';
    char **words = allocate((count + 1) * sizeof *words + length + 1), **word = words;
    char *to = *word++ = (char *)(words + count + 1);
    for (char *at = requests.bytes; at < end; to++) {
        if (*at == ' ') *word++ = to + 1, at++;
        else *to = (char)(digit(at[0]) << 4 | digit(at[1])), at += 2;
    }
    drop_first(&requests, length + 1);
    return words;
}

static void answer(const char *request, char **words) {
    if (!strcmp(request, "round")) run_round(number_in(*words), words + 1);
    if (!strcmp(request, "script")) run_script(*words);
    if (!strcmp(request, "lock")) lock(words);
    if (!strcmp(request, "unlock")) unlock();
    if (!strcmp(request, "read")) while (*words) say_file(*words++);
    say("done\n");
    send_replies();
}

/* SIGPIPE may come from the channel of a trial that has died, which is no reason to stop. */
static void stop(int number) { told_to_stop |= number != SIGPIPE; }

void serve(char *last_script) {
    script_at_end = last_script;
    signal(SIGHUP, stop), signal(SIGINT, stop), signal(SIGTERM, stop), signal(SIGPIPE, stop);
    fcntl(1, F_SETFL, O_NONBLOCK); /* A pulled cable may leave the other end open, and never read. */
    heard_ns = now_ns();
    say("nice"), say_number(getpriority(PRIO_PROCESS, 0)), say_end();
    say_threads();
    answer("", NULL);
    for (;;) {
        char **words = next_request();
        if (!strcmp(*words, "trial")) {
            add_trial(words);
            continue;
        }
        if (**words) answer(*words, words + 1);
        free(words);
    }
}
