/* What only UD has: the GRH, and a reply to whoever sent a message. */
#pragma once

#include "transfer.h"

void check_sender(const struct endpoint *endpoint, const struct ibv_wc *completion,
                  const struct ibv_grh *grh);
void reply_to_sender(const struct endpoint *endpoint, struct ibv_wc *completion,
                     struct ibv_grh *grh);

void prepare_for_reply(struct side *side);
void expect_reply(const struct side *side);
