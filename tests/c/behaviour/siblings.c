#include "siblings.h"

struct endpoint open_sibling(const struct endpoint *first, struct settings settings)
{
    struct endpoint sibling = *first;
    sibling.settings = settings;
    sibling.settings.mtu = first->settings.mtu;
    sibling.ah = NULL;
    sibling.send_cq = ibv_create_cq(first->context, settings.depth, NULL, NULL, 0);
    CHECK(sibling.send_cq);
    struct ibv_qp_init_attr attributes = {
        .qp_type = settings.type,
        .send_cq = sibling.send_cq,
        .recv_cq = first->recv_cq,
        .cap = { settings.depth, settings.depth, settings.sges, settings.sges, 0 },
    };
    sibling.qp = ibv_create_qp(first->pd, &attributes);
    CHECK(sibling.qp);
    sibling.local.qpn = sibling.qp->qp_num;
    return sibling;
}

struct pair connect_siblings(const struct pair *first)
{
    struct pair pair = *first;
    pair.requester = open_sibling(&first->requester, first->requester.settings);
    pair.responder = open_sibling(&first->responder, first->responder.settings);
    connect_endpoint(&pair.requester, pair.responder.local);
    connect_endpoint(&pair.responder, pair.requester.local);
    return pair;
}
