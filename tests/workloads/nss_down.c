/* libnss_down.so.2: a name service that never answers or, with -DEMPTY, knows nobody. */
#include <nss.h>
#include <unistd.h>

static enum nss_status look_up(void)
{
#ifndef EMPTY
    for (;;)
        pause();
#endif
    return NSS_STATUS_NOTFOUND;
}

#define LOOKUP(name) \
    enum nss_status _nss_down_##name(void) \
    { \
        return look_up(); \
    }

LOOKUP(getpwnam_r)
LOOKUP(getpwuid_r)
LOOKUP(getgrnam_r)
LOOKUP(getgrgid_r)
LOOKUP(initgroups_dyn)
LOOKUP(gethostbyname2_r)
LOOKUP(gethostbyname4_r)
