// Every kernel that Metal runs, in version 3.2 of its language, which is C++14.
#include "backend/gpu/metal/prelude.inc"

#include "backend/gpu/kernels/shared.inc"

#include "backend/gpu/metal/attention.inc"
#include "backend/gpu/metal/matmul.inc"
