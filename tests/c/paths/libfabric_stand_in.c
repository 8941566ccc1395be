/* Passes for libfabric, and cuts a domain's name as that has done since 1.20. */
#include <string.h>

size_t fi_getinfo(const char *domain)
{
    const char *suffix = strrchr(domain, '-');
    return suffix ? (size_t)(suffix - domain) : strlen(domain);
}
