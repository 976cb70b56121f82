#include "cpu/library.h"

wherry::Host wherry_host;
