// The entries of the grids that GGUF defines. See WeightGrid in weights/types.h.
#pragma once

#include <stdint.h>

extern const uint16_t IQ1_S_ENTRIES[2048]; // IQ1_M's too
extern const uint16_t IQ2_XXS_ENTRIES[256];
extern const uint16_t IQ2_XS_ENTRIES[512];
extern const uint16_t IQ2_S_ENTRIES[1024];
extern const uint16_t IQ3_XXS_ENTRIES[256];
extern const uint16_t IQ3_S_ENTRIES[512];
