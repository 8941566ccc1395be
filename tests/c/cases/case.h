/* CASE(name) { ... } defines a test that `PROGRAM name` runs in a process of its own. */
#pragma once

void register_case(const char *name, void (*run)(void));

#define CASE(name) \
    static void name(void); \
    __attribute__((constructor)) static void register_##name(void) \
    { \
        register_case(#name, name); \
    } \
    static void name(void)
