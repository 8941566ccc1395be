#include "raft.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define CAPACITY (1 << 20)
#define NOBODY UINT32_MAX
#define HEARTBEAT_MILLISECONDS 50
/* A server waits from one to two times this for a leader. */
#define ELECTION_MILLISECONDS 300

static uint32_t own, servers;
static const link_id *links;

static enum { FOLLOWER, CANDIDATE, LEADER } role;
static uint32_t term, voted_for = NOBODY, voters;
static int64_t deadline;

/* The first entry has index 1. */
static struct entry entries[CAPACITY];
static uint32_t last, committed;

/* Only a leader uses these: how far it has sent to each server, and how far that one agrees. */
static uint32_t sent[MOST_SERVERS], agreed[MOST_SERVERS];
static link_id proposers[CAPACITY];

static void postpone_election(void)
{
    deadline = milliseconds() + ELECTION_MILLISECONDS + random() % ELECTION_MILLISECONDS;
}

void raft_start(uint32_t own_place, uint32_t server_count, const link_id *peers)
{
    own = own_place;
    servers = server_count;
    links = peers;
    srandom(getpid());
    postpone_election();
}

static void send_to(link_id link, struct message message)
{
    message.sender = own;
    message.term = term;
    link_send(link, &message);
}

static void replicate(uint32_t server)
{
    uint32_t before = sent[server];
    struct message append = {
        .kind = APPEND,
        .index = before,
        .index_term = entries[before].term,
        .committed = committed,
    };
    while (append.count < MOST_ENTRIES && sent[server] < last)
        append.entries[append.count++] = entries[++sent[server]];
    send_to(links[server], append);
}

static void replicate_to_all(void)
{
    for (uint32_t server = 0; server < servers; server++)
        if (server != own)
            replicate(server);
    deadline = milliseconds() + HEARTBEAT_MILLISECONDS;
}

static void commit_up_to(uint32_t index)
{
    while (committed < index) {
        struct entry entry = entries[++committed];
        printf("%u %u\n", committed, entry.value);
        if (proposers[committed])
            send_to(proposers[committed],
                    (struct message){ .kind = DECIDED, .is_granted = true, .index = committed, .entries = { entry } });
    }
}

static void append_as_leader(uint32_t value, link_id proposer)
{
    entries[++last] = (struct entry){ term, value };
    proposers[last] = proposer;
    agreed[own] = last;
    replicate_to_all();
}

static void count_vote(uint32_t voter)
{
    voters |= 1U << voter;
    if (2U * __builtin_popcount(voters) <= servers || last + 1 == CAPACITY)
        return;
    role = LEADER;
    for (uint32_t server = 0; server < servers; server++) {
        sent[server] = last;
        agreed[server] = 0;
    }
    /* Entries of earlier terms are committed only by way of one of this term. */
    append_as_leader(0, 0);
}

void raft_tick(void)
{
    if (milliseconds() < deadline)
        return;
    if (role == LEADER)
        return replicate_to_all();
    role = CANDIDATE;
    term++;
    voted_for = own;
    voters = 1U << own;
    postpone_election();
    for (uint32_t server = 0; server < servers; server++)
        send_to(links[server],
                (struct message){ .kind = REQUEST_VOTE, .index = last, .index_term = entries[last].term });
}

static bool grant_vote(const struct message *request)
{
    uint32_t last_term = entries[last].term;
    bool is_behind = request->index_term == last_term ? request->index < last : request->index_term < last_term;
    if (request->term < term || is_behind || (voted_for != NOBODY && voted_for != request->sender))
        return false;
    voted_for = request->sender;
    postpone_election();
    return true;
}

static struct message follow(const struct message *append)
{
    struct message refusal = { .kind = APPENDED, .index = committed };
    if (append->term < term)
        return refusal;
    role = FOLLOWER;
    postpone_election();
    uint32_t index = append->index;
    if (index > last || entries[index].term != append->index_term || index + append->count >= CAPACITY)
        return refusal;
    for (uint32_t i = 0; i < append->count; i++)
        if (++index > last || entries[index].term != append->entries[i].term) {
            last = index;
            entries[index] = append->entries[i];
            proposers[index] = 0;
        }
    commit_up_to(MIN(append->committed, index));
    return (struct message){ .kind = APPENDED, .is_granted = true, .index = index };
}

static void note_progress(const struct message *answer)
{
    uint32_t follower = answer->sender, index = MIN(answer->index, last), holders = 0;
    /* The refusals of one burst must not each start it again. */
    bool repeats = !answer->is_granted && sent[follower] <= index + MOST_ENTRIES;
    if (!answer->is_granted)
        sent[follower] = index;
    agreed[follower] = MAX(agreed[follower], index);
    for (uint32_t server = 0; server < servers; server++)
        holders += agreed[server] >= index;
    if (2 * holders > servers && entries[index].term == term)
        commit_up_to(index);
    if (sent[follower] < last && !repeats)
        replicate(follower);
}

void raft_handle(link_id from, const struct message *message)
{
    if (message->sender >= servers || message->count > MOST_ENTRIES)
        return;
    if (message->term > term) {
        if (role == LEADER)
            postpone_election();
        role = FOLLOWER;
        term = message->term;
        voted_for = NOBODY;
    }
    bool is_current = message->term == term;
    if (message->kind == REQUEST_VOTE)
        send_to(from, (struct message){ .kind = VOTE, .is_granted = grant_vote(message) });
    else if (message->kind == VOTE && role == CANDIDATE && is_current && message->is_granted)
        count_vote(message->sender);
    else if (message->kind == APPEND)
        send_to(from, follow(message));
    else if (message->kind == APPENDED && role == LEADER && is_current)
        note_progress(message);
    else if (message->kind == PROPOSE && role == LEADER && last + 1 < CAPACITY)
        append_as_leader(message->entries[0].value, from);
    else if (message->kind == PROPOSE)
        send_to(from, (struct message){ .kind = DECIDED });
}
