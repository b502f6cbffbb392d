/* A libpapi that crashes as it is loaded. */
#include <signal.h>

__attribute__((constructor)) static void crash(void) { raise(SIGKILL); }
