/* Android's C library has no atexit. The NDK would link one like this into a shared library. */
int __cxa_atexit(void (*function)(void *), void *argument, void *library);

int atexit(void (*function)(void)) { return __cxa_atexit((void (*)(void *))function, 0, 0); }
