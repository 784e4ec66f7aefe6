/* The kernels for any 64-bit CPU: SSE2 on x86, NEON on Arm. */

#include "calls.h"

#define LANES 4
#define KERNELS baseline_kernels
#include "kernels.h"
