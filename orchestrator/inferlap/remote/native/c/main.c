/* The program's entry. runner.h tells the three ways to start it. */
#include "runner.h"

int main(int count, char **words) {
    if (count == 3 && !strcmp(words[1], "serve")) serve(words[2]);
    if (count == 3 && !strcmp(words[1], "probe")) probe(words[2]);
    if (count > 2 && !strcmp(words[1], "trial")) be_trial(words + 2);
    return 2;
}
