// The gated delta net of prompts, first half: all that a chunk of 16 tokens can work out without the state.
//
// With fade[i] the product of the chunk's decays up to token i, the rule for a whole chunk is
//
//     U = T (V - fade * K S)       T = (I + L)^-1 strength,  L[i][j] = strength[i] (k[i] . k[j]) fade[i] /
//     fade[j], j < i O = fade * Q S + M U         M[i][j] = (q[i] . k[j]) fade[i] / fade[j], j <= i S =
//     fade[15] S + K' (fade[15] / fade * U)
//
// Chunks are cut at multiples of 16 in the sequence. Places before or after the run hold tokens that do
// nothing. The rule magnifies rounding, so every operand is split into two bf16s, which together keep 16
// bits.
#pragma once

#include "backend/gpu/kernels/delta.inc"

struct Split {
    uint32_t high; // a pair of bf16s
    uint32_t low;  // and what they miss
};

FUNCTION Split split_pair(float first, float second) {
    uint32_t high = bf16_pair(first, second);
    return {high,
            bf16_pair(first - float_from_bits(high << 16), second - float_from_bits(high & 0xffff0000))};
}

// What a key head hands to the second half, each sheet as [dimension / 8][token][dimension % 8].
template <int SIZE>
struct KeyRecord {
    Words4 sheets[2][2][SIZE / 8 * DELTA_CHUNK]; // [query, key][high, low]
};

// What a value head hands over, dealt to the lanes that will use it.
template <int SIZE>
struct ValueRecord {
    Words4 matrices[2][2][LANES];        // [T, M][high, low], as right operands
    Floats4 fades[2][4];                 // [from the chunk's start, to its end][lane % 4]
    Floats4 values[SIZE / 16][2][LANES]; // [warp][8 tokens], transposed, as sums
};

static_assert(sizeof(KeyRecord<64>) == delta_key_record_bytes(64), "the host sizes the records");
static_assert(sizeof(ValueRecord<64>) == delta_value_record_bytes(64), "the host sizes the records");

template <int SIZE>
struct HeadSize {
    static constexpr int VALUE = SIZE;
};

template <typename Work>
FUNCTION void with_head_size(const DeltaArguments &arguments, Work work) {
    if (arguments.head_size == 128) {
        work(HeadSize<128>());
    } else if (arguments.head_size == 64) {
        work(HeadSize<64>());
    } else {
        work(HeadSize<32>());
    }
}

struct Chunk {
    const DeviceRun *run;
    int start; // the run's row at the chunk's first place, which may be negative
    int index; // among the records

    FUNCTION bool has(int token) const {
        return start + token >= 0 && start + token < run->row_count;
    }

    FUNCTION int row(int token) const {
        return run->first_row + start + token;
    }
};

FUNCTION Chunk find_chunk(const DeltaArguments &arguments, int run_index, int number) {
    const DeviceRun *run = arguments.step.runs + run_index;
    return {run, number * DELTA_CHUNK - run->history % DELTA_CHUNK,
            run->first_row / DELTA_CHUNK + 2 * run_index + number};
}

template <int SIZE>
FUNCTION KeyRecord<SIZE> *key_record(const DeltaArguments &arguments, int chunk_index, int key_head) {
    return (KeyRecord<SIZE> *)arguments.key_records + chunk_index * arguments.key_heads + key_head;
}

template <int SIZE>
FUNCTION ValueRecord<SIZE> *value_record(const DeltaArguments &arguments, int chunk_index, int head) {
    return (ValueRecord<SIZE> *)arguments.value_records + chunk_index * arguments.value_heads + head;
}

// A channel's input at a row of the run, or at one of the three before it.
template <int SIZE>
FUNCTION float channel_input(const DeltaArguments &arguments, const DeviceRun *run, int head, int channel,
                             int column, int row) {
    const float *history = head_state<SIZE>(arguments, run, head) + SIZE * SIZE + channel;
    const float *source = row >= 0 ? row_values(arguments.mixed, run->first_row + row) + column
                                   : history + (CONVOLUTION_HISTORY + row) * 3 * SIZE;
    return row >= (run->history > 0 ? -CONVOLUTION_HISTORY : 0) && row < run->row_count ? *source : 0.0F;
}

template <int SIZE>
FUNCTION void convolve_chunk(const DeltaArguments &arguments, Chunk chunk, int head, int channel,
                             float (&results)[DELTA_CHUNK]) {
    DeviceRun run = *chunk.run;
    chunk.run = &run;
    int column = channel_column<SIZE>(arguments, head, channel);
    Floats4 taps = ((const Floats4 *)arguments.taps)[column];
    float inputs[CONVOLUTION_HISTORY + DELTA_CHUNK];
    UNROLL for (int at = 0; at < CONVOLUTION_HISTORY + DELTA_CHUNK; at++) {
        inputs[at] = channel_input<SIZE>(arguments, &run, head, channel, column,
                                         chunk.start + at - CONVOLUTION_HISTORY);
    }
    UNROLL for (int token = 0; token < DELTA_CHUNK; token++) {
        float sum = taps[0] * inputs[token];
        UNROLL for (int tap = 1; tap < 4; tap++) {
            sum = fma(taps[tap], inputs[token + tap], sum);
        }
        results[token] = chunk.has(token) ? silu(sum) : 0.0F;
    }
}

struct alignas(16) PrepareMemory {
    float vectors[2][DELTA_CHUNK][DELTA_MAX_HEAD + 4]; // queries and keys, padded against bank conflicts
    float factors[2][DELTA_CHUNK];                     // that bring them to their lengths
    float products[2][DELTA_CHUNK][DELTA_CHUNK + 1];   // of queries with keys, and of keys with keys
};

// Thread 16i + j multiplies token i by token j.
template <int SIZE>
FUNCTION void find_products(int thread, PrepareMemory *memory) {
    int own = thread / DELTA_CHUNK;
    int other = thread % DELTA_CHUNK;
    float with_query = 0.0F;
    float with_key = 0.0F;
    float query_square = 0.0F;
    for (int at = 0; at < SIZE / 4; at++) {
        Floats4 query = ((const Floats4 *)memory->vectors[DELTA_QUERY][own])[at];
        Floats4 key = ((const Floats4 *)memory->vectors[DELTA_KEY][own])[at];
        Floats4 other_key = ((const Floats4 *)memory->vectors[DELTA_KEY][other])[at];
        UNROLL for (int member = 0; member < 4; member++) {
            with_query = fma(query[member], other_key[member], with_query);
            with_key = fma(key[member], other_key[member], with_key);
            query_square = fma(query[member], query[member], query_square);
        }
    }
    if (own == other) {
        memory->factors[DELTA_QUERY][own] = rsqrt((query_square + 1e-6F) * float(SIZE));
        memory->factors[DELTA_KEY][own] = rsqrt(with_key + 1e-6F);
    }
    group_barrier();
    float other_factor = memory->factors[DELTA_KEY][other];
    memory->products[DELTA_QUERY][own][other] = with_query * memory->factors[DELTA_QUERY][own] * other_factor;
    memory->products[DELTA_KEY][own][other] = with_key * memory->factors[DELTA_KEY][own] * other_factor;
}

template <int SIZE>
FUNCTION void write_sheets(int thread, const PrepareMemory *memory, KeyRecord<SIZE> *record) {
    constexpr int VECTORS = SIZE / 8 * DELTA_CHUNK;
    for (int index = thread; index < 2 * VECTORS; index += DELTA_CHUNK_THREADS) {
        int which = index / VECTORS;
        int token = index % DELTA_CHUNK;
        const float *values = memory->vectors[which][token] + index % VECTORS / DELTA_CHUNK * 8;
        float factor = memory->factors[which][token];
        Words4 high;
        Words4 low;
        UNROLL for (int pair = 0; pair < 4; pair++) {
            Split split = split_pair(values[2 * pair] * factor, values[2 * pair + 1] * factor);
            high[pair] = split.high;
            low[pair] = split.low;
        }
        record->sheets[which][0][index % VECTORS] = high;
        record->sheets[which][1][index % VECTORS] = low;
    }
}

FUNCTION float shuffle_float(float value, int lane) {
    return float_from_bits(shuffle_from(float_to_bits(value), lane));
}

// One warp does a value head. Lane j works out column j of T, and lane 16 + j that of M.
template <int SIZE>
FUNCTION void write_matrices(const DeltaArguments &arguments, Chunk chunk, int head, int lane,
                             const PrepareMemory *memory) {
    int token = lane % DELTA_CHUNK;
    float own_log = 0.0F;
    float strength = 0.0F;
    if (chunk.has(token)) {
        float decay = row_values(arguments.decay, chunk.row(token))[head] + arguments.decay_bias[head];
        own_log = arguments.decay_rate[head] * softplus(decay);
        strength = sigmoid(row_values(arguments.strength, chunk.row(token))[head]);
    }
    // L = D L0 D^-1 for the diagonal D of fades, so T is the inverse without decays, faded afterwards.
    float plain[DELTA_CHUNK];
    float since_own = 0.0F; // the logs of the decays after this lane's token, and up to it
    float until_own = 0.0F;
    ValueRecord<SIZE> *record = value_record<SIZE>(arguments, chunk.index, head);
    UNROLL for (int row = 0; row < DELTA_CHUNK; row++) {
        float row_log = shuffle_float(own_log, row);
        since_own += row > token ? row_log : 0.0F;
        until_own += row > token ? 0.0F : row_log;
        float sum = row == token ? 1.0F : 0.0F;
        UNROLL for (int earlier = 0; earlier < row; earlier++) {
            sum = fma(-memory->products[DELTA_KEY][row][earlier], plain[earlier], sum);
        }
        plain[row] = sum * shuffle_float(strength, row);
        float entry = lane < DELTA_CHUNK ? plain[row] : memory->products[DELTA_QUERY][row][token];
        entry = row >= token ? entry * exp(since_own) : 0.0F;
        Split split = split_pair(entry, shuffle_xor(entry, 1));
        if (token % 2 == 0) {
            record->matrices[lane / DELTA_CHUNK][0][tile_lane(row, token)][row / 8 * 2 + token / 8] =
                split.high;
            record->matrices[lane / DELTA_CHUNK][1][tile_lane(row, token)][row / 8 * 2 + token / 8] =
                split.low;
        }
    }
    record->fades[lane / DELTA_CHUNK][token % 8 / 2][token / 8 * 2 + token % 2] =
        exp(lane < DELTA_CHUNK ? until_own : since_own);
}

// A thread has one dimension of the values.
template <int SIZE>
FUNCTION void write_values(const DeltaArguments &arguments, Chunk chunk, int head, int dimension) {
    float values[DELTA_CHUNK];
    convolve_chunk<SIZE>(arguments, chunk, head, DELTA_VALUE * SIZE + dimension, values);
    auto &warp_values = value_record<SIZE>(arguments, chunk.index, head)->values[dimension / 16];
    // A lane's four are two tokens of dimension g and of g + 8, so the threads of those two swap.
    bool is_upper = dimension % 16 >= 8;
    UNROLL for (int token = 0; token < 8; token += 2) {
        float first = shuffle_xor(is_upper ? values[token] : values[token + 8], 8);
        float second = shuffle_xor(is_upper ? values[token + 1] : values[token + 9], 8);
        warp_values[is_upper][tile_lane(dimension, token)] =
            is_upper ? Floats4{first, second, values[token + 8], values[token + 9]}
                     : Floats4{values[token], values[token + 1], first, second};
    }
}

template <int SIZE>
FUNCTION void prepare_chunk(const DeltaArguments &arguments, Place place, Chunk chunk,
                            PrepareMemory *memory) {
    int group = arguments.value_heads / arguments.key_heads;
    auto value_head = [&](int member) {
        return arguments.tiled_heads ? member * arguments.key_heads + place.x : place.x * group + member;
    };
    if (place.thread < 2 * SIZE) {
        float results[DELTA_CHUNK];
        convolve_chunk<SIZE>(arguments, chunk, value_head(0), place.thread, results);
        UNROLL for (int token = 0; token < DELTA_CHUNK; token++) {
            memory->vectors[place.thread / SIZE][token][place.thread % SIZE] = results[token];
        }
    }
    group_barrier();
    find_products<SIZE>(place.thread, memory);
    group_barrier();
    write_sheets<SIZE>(place.thread, memory, key_record<SIZE>(arguments, chunk.index, place.x));
    int last_warp = DELTA_CHUNK_THREADS / LANES - 1;
    KEEP_LOOP for (int member = last_warp - warp_of(place); member < group; member += last_warp + 1) {
        write_matrices<SIZE>(arguments, chunk, value_head(member), lane_of(place), memory);
    }
    KEEP_LOOP for (int index = place.thread; index < group * SIZE; index += DELTA_CHUNK_THREADS) {
        write_values<SIZE>(arguments, chunk, value_head(index / SIZE), index % SIZE);
    }
}

// Grid: [key head][chunk][prompt run].
KERNEL(delta_prepare, DeltaArguments, DELTA_CHUNK_THREADS, 3) {
    THREADGROUP(PrepareMemory, memory);
    Chunk chunk = find_chunk(arguments, arguments.first_run + place.z, place.y);
    await_inputs();
    if (chunk.start < chunk.run->row_count) {
        with_head_size(arguments,
                       [&](auto size) { prepare_chunk<size.VALUE>(arguments, place, chunk, memory); });
    }
}
