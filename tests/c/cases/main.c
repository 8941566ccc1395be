/* Runs one named case, or lists them all. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "case.h"
#include "endpoint.h"

static struct {
    const char *name;
    void (*run)(void);
} cases[256];
static size_t case_count;

void register_case(const char *name, void (*run)(void))
{
    CHECK(case_count < COUNT(cases));
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

static int usage(void)
{
    const char *program = program_invocation_short_name;
    fprintf(stderr, "usage: %s [-d DEVICE] [-g GID_INDEX] CASE\n       %s -l\n", program, program);
    return 2;
}

int main(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "d:g:l")) != -1;) {
        switch (option) {
        case 'd':
            defaults.device = optarg;
            break;
        case 'g':
            defaults.gid_index = atoi(optarg);
            break;
        case 'l':
            for (size_t i = 0; i < case_count; i++)
                puts(cases[i].name);
            return 0;
        default:
            return usage();
        }
    }
    for (size_t i = 0; optind < argc && i < case_count; i++) {
        if (strcmp(cases[i].name, argv[optind]) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return usage();
}
