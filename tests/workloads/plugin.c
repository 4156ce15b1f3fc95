/* A library whose one function is named by -DNAME. */
#include "burn.h"

BURNER(NAME)

void run(double seconds)
{
    burn_for(NAME, seconds);
}
