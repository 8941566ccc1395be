/* What the servers and the client say to each other. */
#pragma once

#include <stdint.h>

#define MOST_ENTRIES 8

enum kind {
    REQUEST_VOTE, /* `index` and `index_term` are those of the candidate's last entry. */
    VOTE,
    APPEND,   /* The entries follow the one with `index` and `index_term`. */
    APPENDED, /* The logs agree up to `index`, at the least. */
    PROPOSE,  /* From the client, with one entry. */
    DECIDED,  /* To the client: its entry is committed at `index`, or this is not the leader. */
};

struct entry {
    uint32_t term, value;
};

struct message {
    uint32_t kind, sender, term;
    uint32_t index, index_term, committed;
    uint32_t is_granted, count;
    struct entry entries[MOST_ENTRIES];
};
