/* Reaches the first device as NCCL does: through a private copy of libibverbs and dlvsym. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#include "check.h"

static void *library;

static void *find(const char *name)
{
    void *symbol = dlvsym(library, name, "IBVERBS_1.1");
    if (!symbol)
        FAIL("%s", dlerror());
    return symbol;
}

#define VERB(name) ((__typeof__(&(name)))find(#name))

int main(void)
{
    CHECK(!dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
    library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    struct ibv_device **devices = VERB(ibv_get_device_list)(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = VERB(ibv_open_device)(devices[0]);
    CHECK(context);
    struct ibv_pd *pd = VERB(ibv_alloc_pd)(context);
    struct ibv_cq *cq = VERB(ibv_create_cq)(context, 1, NULL, NULL, 0);
    CHECK(pd && cq);
    struct ibv_qp_init_attr attributes = {
        .qp_type = IBV_QPT_RC,
        .send_cq = cq,
        .recv_cq = cq,
        .cap = { .max_send_wr = 1, .max_recv_wr = 1 },
    };
    CHECK(VERB(ibv_create_qp)(pd, &attributes));
    printf("created a QP on %s\n", VERB(ibv_get_device_name)(devices[0]));
    return 0;
}
