/* QPs that the device must serve together, since they share a CQ. */
#pragma once

#include "pair.h"

/* A QP in RESET with a send CQ of its own, on the PD and the receive CQ of `first`. */
struct endpoint open_sibling(const struct endpoint *first, struct settings settings);

/* Siblings of both ends, connected to each other, with the same regions. */
struct pair connect_siblings(const struct pair *first);
