#include "calls.h"

#include <dlfcn.h>

void *symbol(const char *name)
{
    void *address = dlsym(RTLD_DEFAULT, name);
    describe_step("%s", name);
    CHECK(address);
    dprintf(STDOUT_FILENO, "%s\n", name);
    return address;
}

void check_text_at(const char *file, int line, const char *actual, const char *expected)
{
    if (!actual || strcmp(actual, expected) != 0)
        fail_at(file, line, "got \"%s\", not \"%s\"", actual ? actual : "(null)", expected);
}

int open_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY);
    CHECK(fd >= 0);
    return fd;
}

const char *text_of(int fd)
{
    static char text[4096];
    ssize_t length = read(fd, text, sizeof text - 1);
    CHECK(length >= 0);
    text[length] = '\0';
    close(fd);
    return text;
}
