#include "backend/gpu/cuda/images.h"

#include <stddef.h>

#define EMBED(name, path)                                                                                    \
    __asm__(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" path "\"\n.popsection");              \
    extern const char(name)[] __attribute__((visibility("hidden")))

#ifdef CUDA_HOPPER_IMAGE
EMBED(hopper_image, CUDA_HOPPER_IMAGE);
#else
static const char *const hopper_image = NULL;
#endif

#ifdef CUDA_PORTABLE_IMAGE
EMBED(portable_image, CUDA_PORTABLE_IMAGE);
#else
static const char *const portable_image = NULL;
#endif

const void *cuda_image(bool for_hopper) {
    return for_hopper ? hopper_image : portable_image;
}
