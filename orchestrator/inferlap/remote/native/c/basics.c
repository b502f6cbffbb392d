/* Memory, the clock, and the writing of replies. */
#include "runner.h"

enum { PIECE_BYTES = 1 << 14 };

Buffer unsent;
void (*send_early)(void);

static void *sure(void *memory) {
    static const char complaint[] = "inferlap's program ran out of memory\n";
    if (memory) return memory;
    write(2, complaint, sizeof complaint - 1);
    _exit(1);
}

void *allocate(size_t bytes) { return memset(sure(realloc(NULL, bytes + 1)), 0, bytes + 1); }

char *formatted(const char *format, ...) {
    char *text = NULL;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return sure(length < 0 ? NULL : text);
}

void append(Buffer *buffer, const void *bytes, size_t length) {
    if (buffer->length + length >= buffer->room)
        buffer->bytes = sure(realloc(buffer->bytes, buffer->room = 2 * (buffer->length + length) + 1));
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->bytes[buffer->length += length] = 0;
}

void drop_first(Buffer *buffer, size_t length) {
    if (length) memmove(buffer->bytes, buffer->bytes + length, (buffer->length -= length) + 1);
}

bool append_file(Buffer *buffer, int file) {
    char piece[PIECE_BYTES];
    ptrdiff_t length;
    append(buffer, "", 0);
    while ((length = read(file, piece, sizeof piece)) > 0) append(buffer, piece, length);
    close(file);
    return length == 0;
}

int64_t number_in(const char *text) { return text ? strtoll(text, NULL, 10) : 0; }

int64_t clock_ns(int clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.secs * SECS + now.ns;
}

void say(const char *name) { append(&unsent, name, strlen(name)); }

void say_number(int64_t number) {
    char *word = formatted(" %lld", (long long)number);
    say(word);
    free(word);
}

void say_bytes(const void *bytes, size_t length) {
    static const char digits[] = "0123456789abcdef";
    say(" x");
    for (size_t at = 0; at < length; at++) {
        unsigned char byte = ((const unsigned char *)bytes)[at];
        append(&unsent, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
        /* Large outputs would otherwise count towards the model's peak memory. */
        if (send_early && unsent.length > PIECE_BYTES) send_early();
    }
}

void say_text(const char *text) { say_bytes(text, text ? strlen(text) : 0); }

void say_end(void) { say("\n"); }

void say_file(const char *path) {
    Buffer content = {0};
    if (append_file(&content, open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC))) {
        say("file"), say_text(path), say_bytes(content.bytes, content.length), say_end();
    }
    free(content.bytes);
}
