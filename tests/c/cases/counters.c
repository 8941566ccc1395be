#include "counters.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "endpoint.h"

long read_counter(const char *name)
{
    char path[256], text[32] = "";
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%d/hw_counters/%s", defaults.device,
             PORT, name);
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        FAIL("cannot open %s", path);
    CHECK(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    return atol(text);
}
