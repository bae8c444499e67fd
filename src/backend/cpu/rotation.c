// The rotation of a matrix's inputs. See Rotation in backend/ops.h.
#include "backend/cpu/processor.h"
#include "base/numbers.h"

// What every processor that matters handles at once. Rows are not aligned to it.
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// The Walsh-Hadamard transform of each block, which is its own inverse.
static void transform_blocks(float *values, int count, int block_size) {
    float scale = 1 / sqrtf((float)block_size);
    Four *fours = (Four *)values;
    for (int at = 0; at < count / 4; at++) {
        Four four = fours[at];
        four = (Four){four[0], four[0], four[2], four[2]} + (Four){four[1], -four[1], four[3], -four[3]};
        four = (Four){four[0], four[1], four[0], four[1]} + (Four){four[2], four[3], -four[2], -four[3]};
        fours[at] = four * scale;
    }
    for (int distance = 1; distance < block_size / 4; distance *= 2) {
        for (int first = 0; first < count / 4; first += 2 * distance) {
            for (int at = first; at < first + distance; at++) {
                Four other = fours[at + distance];
                fours[at + distance] = fours[at] - other;
                fours[at] += other;
            }
        }
    }
}

void cpu_rotate(const Kernels *kernels, const Rotation *rotation, const float *values, float *output) {
    int width = rotation->signs->length;
    int size = rotation->key_heads > 0 ? rotation->head_size : width;
    int key_heads = max_int(rotation->key_heads, 1);
    int share = width / size / key_heads;
    for (int first = 0; first < width; first += size) {
        int source = (first / size % share * key_heads + first / size / share) * size;
        kernels->scale(values + source, 1, vector_values(rotation->signs) + first, size, output + first);
    }
    transform_blocks(output, width, rotation->block_size);
}

void cpu_rotate_back(const Kernels *kernels, const Rotation *rotation, float *values) {
    transform_blocks(values, rotation->signs->length, rotation->block_size);
    kernels->scale(values, 1, vector_values(rotation->signs), rotation->signs->length, values);
}
