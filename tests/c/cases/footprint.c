#include "footprint.h"

#include <dirent.h>
#include <stdio.h>

#include "check.h"

long resident_kib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status) && sscanf(line, "RssAnon: %ld", &kib) != 1) {
    }
    fclose(status);
    CHECK(kib > 0);
    return kib;
}

int open_descriptors(void)
{
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}
