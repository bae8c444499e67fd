#include "metal/lanes.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/numbers.h"

float half_to_float(uint16_t bits) {
    return f16_to_float(bits);
}

uint16_t half_from_float(float value) {
    return f16_from_float(value);
}

static struct {
    void *bytes;
    size_t size;
    bool is_current;
} shared;

void lanes_forget_memory(void) {
    shared.is_current = false;
}

void *lanes_shared_memory(size_t size) {
    if (shared.size != size) {
        free(shared.bytes);
        shared.bytes = malloc(size);
        shared.size = size;
    }
    if (shared.bytes == NULL) {
        abort();
    }
    if (!shared.is_current) {
        memset(shared.bytes, 0xff, size);
        shared.is_current = true;
    }
    return shared.bytes;
}

float lanes_shuffle_xor(float value, int distance) {
    const FiberOffer *offers = fiber_exchange(&value, sizeof value);
    return *(const float *)offers[(fiber_thread() % FIBER_LANES) ^ distance].bytes;
}

// The lane that holds each pair of a matrix, as MLX and metal-flash-attention have found it.
static const int HOLDERS[8][4] = {
    {0, 1, 8, 9},     {2, 3, 10, 11},   {4, 5, 12, 13},   {6, 7, 14, 15},
    {16, 17, 24, 25}, {18, 19, 26, 27}, {20, 21, 28, 29}, {22, 23, 30, 31},
};

typedef struct Operands {
    LanePair left;
    LanePair right;
    LanePair sums;
    int is_done;
} Operands;

static Operands *operands_of(const FiberOffer *offers, int lane) {
    return (Operands *)offers[lane].bytes;
}

static void multiply_for_all(const FiberOffer *offers) {
    float right[8][8];
    for (size_t at = 0; at < 32; at++) {
        memcpy(&right[at / 4][at % 4 * 2], &operands_of(offers, HOLDERS[at / 4][at % 4])->right,
               sizeof(LanePair));
    }
    for (int row = 0; row < 8; row++) {
        float sums[8];
        float left[8];
        for (size_t pair = 0; pair < 4; pair++) {
            memcpy(&sums[pair * 2], &operands_of(offers, HOLDERS[row][pair])->sums, sizeof(LanePair));
            memcpy(&left[pair * 2], &operands_of(offers, HOLDERS[row][pair])->left, sizeof(LanePair));
        }
        for (int inner = 0; inner < 8; inner++) {
            for (int column = 0; column < 8; column++) {
                sums[column] += left[inner] * right[inner][column];
            }
        }
        for (size_t pair = 0; pair < 4; pair++) {
            memcpy(&operands_of(offers, HOLDERS[row][pair])->sums, &sums[pair * 2], sizeof(LanePair));
        }
    }
    operands_of(offers, 0)->is_done = true;
}

// The first lane to run after the exchange multiplies for all.
LanePair lanes_multiply_add(LanePair left, LanePair right, LanePair sums) {
    Operands own = {left, right, sums, false};
    const FiberOffer *offers = fiber_exchange(&own, sizeof own);
    if (!operands_of(offers, 0)->is_done) {
        multiply_for_all(offers);
    }
    return operands_of(offers, fiber_thread() % FIBER_LANES)->sums;
}
