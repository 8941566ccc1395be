/* Calls a libc function by its exact symbol, which no header can then rename or inline. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "case.h"
#include "check.h"

#define CLASS "/sys/class/infiniband"
#define DEVICE CLASS "/rxe-rs"
#define ATTRIBUTE DEVICE "/node_type"
#define PARENT "/sys/devices/platform/rxe-rs.0"
#define REAL_DEVICE PARENT "/infiniband/rxe-rs"
#define CM_NODE "/dev/infiniband/rdma_cm"

/* It prints the name, from which the suite learns that the function has been exercised. */
void *symbol(const char *name);

#define CALL_AS(type, name, ...) ((type(*)())symbol(name))(__VA_ARGS__)
#define CALL(name, ...) CALL_AS(int, name, __VA_ARGS__)

/* Runs the next statement for each of several functions that have one type. */
#define EACH(name, ...) \
    for (const char *const *next_ = (const char *const[]){ __VA_ARGS__, NULL }, *(name); \
         ((name) = *next_); next_++)

#define CHECK_FAILS(call, error) \
    do { \
        errno = 0; \
        CHECK_EQ(call, -1); \
        CHECK_EQ(errno, error); \
    } while (0)

#define CHECK_TEXT(actual, expected) check_text_at(__FILE__, __LINE__, actual, expected)
void check_text_at(const char *file, int line, const char *actual, const char *expected);

/* The `version` that __xstat and its kin take. */
#ifdef __x86_64__
#define STAT_VERSION 1
#else
#define STAT_VERSION 0
#endif

int open_directory(const char *path);

/* Reads the whole file and closes it. The text lasts until the next call. */
const char *text_of(int fd);
