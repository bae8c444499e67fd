// The gated delta net of prompts, second half: a threadgroup carries one head's state through the chunks.
//
// A warp holds 16 columns of the state, transposed, as the sums of matrix instructions. Those are laid out as
// left operands are, so the state never leaves its registers. delta_prepare.cuh has the formulas.
#pragma once

#include "backend/gpu/cuda/delta_prepare.cuh"
#include "backend/gpu/cuda/tile_decoder.cuh"

// 16 dimensions of the values by 16 tokens or keys. Entry `at` of a lane is in block at / 4.
using Square = Floats4[2];

struct SplitSquare {
    Words4 high;
    Words4 low;
};

FUNCTION SplitSquare split_square(const Square &square) {
    SplitSquare result;
    UNROLL for (int at = 0; at < 4; at++) {
        Split split = split_pair(square[at / 2][at % 2 * 2], square[at / 2][at % 2 * 2 + 1]);
        result.high[at] = split.high;
        result.low[at] = split.low;
    }
    return result;
}

// The right operand of block b is words b * STRIDE and b * STRIDE + 3 - STRIDE.
template <int STRIDE>
FUNCTION void multiply_split(Square &sums, const SplitSquare &left, Words4 high, Words4 low) {
    UNROLL for (int block = 0; block < 2; block++) {
        int first = block * STRIDE;
        int second = first + 3 - STRIDE;
        multiply_bf16(sums[block], left.low, high[first], high[second]);
        multiply_bf16(sums[block], left.high, low[first], low[second]);
        multiply_bf16(sums[block], left.high, high[first], high[second]);
    }
}

struct ScanMemory {
    float squares[2][DELTA_MAX_HEAD / 16][DELTA_CHUNK]; // of the results: [chunk % 2][warp][token]
};

template <int SIZE>
struct Scanner {
    static constexpr int WARPS = SIZE / 16;

    const DeltaArguments &arguments;
    int head;
    int warp;
    int lane;
    Square state[SIZE / 16];

    FUNCTION int dimension(int at) const {
        return warp * 16 + lane / 4 + at / 2 % 2 * 8;
    }

    FUNCTION int token(int at) const {
        return at / 4 * 8 + lane % 4 * 2 + at % 2;
    }

    // Which of a lane's four tokens an entry belongs to.
    FUNCTION static int own_token(int at) {
        return at / 4 * 2 + at % 2;
    }

    template <typename Visit>
    FUNCTION void visit_state(float *stored, Visit visit) {
        UNROLL for (int at = 0; at < SIZE / 2; at++) {
            int key = at / 8 * 16 + token(at % 8);
            visit(state[at / 8][at / 4 % 2][at % 4], stored[delta_state_index(SIZE, key, dimension(at))]);
        }
    }

    FUNCTION void advance(const KeyRecord<SIZE> &keys, const ValueRecord<SIZE> &record, Square &results) {
        Square pending = {record.values[warp][0][lane], record.values[warp][1][lane]};
        Words4 matrices[2][2];
        UNROLL for (int at = 0; at < 4; at++) {
            matrices[at / 2][at % 2] = record.matrices[at / 2][at % 2][lane];
        }
        Floats4 from_start = record.fades[0][lane % 4];
        Floats4 to_end = record.fades[1][lane % 4];
        float whole = record.fades[0][3][3];

        Square recalled = {};
        UNROLL for (int step = 0; step < SIZE / 16; step++) {
            SplitSquare held = split_square(state[step]);
            auto sheet = [&](int which, int part) {
                return load_matrices(keys.sheets[which][part] + step * LANES + lane);
            };
            multiply_split<1>(recalled, held, sheet(DELTA_KEY, 0), sheet(DELTA_KEY, 1));
            multiply_split<1>(results, held, sheet(DELTA_QUERY, 0), sheet(DELTA_QUERY, 1));
        }
        UNROLL for (int at = 0; at < 8; at++) {
            pending[at / 4][at % 4] =
                fma(-from_start[own_token(at)], recalled[at / 4][at % 4], pending[at / 4][at % 4]);
            results[at / 4][at % 4] *= from_start[own_token(at)];
        }
        Square changes = {};
        multiply_split<2>(changes, split_square(pending), matrices[0][0], matrices[0][1]);
        multiply_split<2>(results, split_square(changes), matrices[1][0], matrices[1][1]);
        UNROLL for (int at = 0; at < 8; at++) {
            changes[at / 4][at % 4] *= to_end[own_token(at)];
        }
        SplitSquare faded = split_square(changes);
        UNROLL for (int step = 0; step < SIZE / 16; step++) {
            auto sheet = [&](int part) {
                return load_matrices_transposed(keys.sheets[DELTA_KEY][part] + step * LANES + lane);
            };
            scale_sums(state[step], whole);
            multiply_split<2>(state[step], faded, sheet(0), sheet(1));
        }
    }

    FUNCTION void note_squares(const Square &results, float *squares) const {
        UNROLL for (int own = 0; own < 4; own++) {
            const Floats4 &block = results[own / 2];
            float sum = fma(block[own % 2], block[own % 2], block[own % 2 + 2] * block[own % 2 + 2]);
            UNROLL for (int distance = 4; distance < LANES; distance *= 2) {
                sum += shuffle_xor(sum, distance);
            }
            if (lane < 4) {
                squares[token(own / 2 * 4 + own % 2)] = sum;
            }
        }
    }

    FUNCTION void emit(Chunk chunk, const Square &results, const float (&gates)[8], const float (&weights)[2],
                       const float (*squares)[DELTA_CHUNK]) const {
        float sum = 0.0F;
        UNROLL for (int other = 0; other < WARPS; other++) {
            sum += squares[other][lane % DELTA_CHUNK];
        }
        float own_factor = arguments.output_norm.weight ? norm_factor(arguments.output_norm, sum) : 1.0F;
        UNROLL for (int at = 0; at < 8; at++) {
            float normed =
                results[at / 4][at % 4] * shuffle_float(own_factor, token(at)) * weights[at / 2 % 2];
            if (chunk.has(token(at))) {
                int row =
                    chunk.row(token(at)) - arguments.output.generated_count + arguments.output.prompt_start;
                size_t index = packed_prompt_index(arguments.output.stride, row, head * SIZE + dimension(at));
                store_packed(arguments.output, index, normed * silu(gates[at]));
            }
        }
    }
};

template <int SIZE>
FUNCTION void keep_last_inputs(const DeltaArguments &arguments, Place place, const DeviceRun *run) {
    float *history = head_state<SIZE>(arguments, run, place.x) + SIZE * SIZE;
    for (int channel = place.thread; channel < 3 * SIZE; channel += place.threads) {
        int column = channel_column<SIZE>(arguments, place.x, channel);
        for (int age = 0; age < CONVOLUTION_HISTORY; age++) {
            int row = run->row_count - CONVOLUTION_HISTORY + age;
            history[age * 3 * SIZE + channel] =
                channel_input<SIZE>(arguments, run, place.x, channel, column, row);
        }
    }
}

template <int SIZE>
FUNCTION void scan_chunks(const DeltaArguments &arguments, Place place, ScanMemory *memory) {
    Chunk chunk = find_chunk(arguments, arguments.first_run + place.y, 0);
    DeviceRun run = *chunk.run;
    chunk.run = &run;
    int first_index = chunk.index;
    int count = (run.row_count - chunk.start + DELTA_CHUNK - 1) / DELTA_CHUNK;
    int key_head = channel_column<SIZE>(arguments, place.x, 0) / SIZE;
    Scanner<SIZE> scanner = {arguments, place.x, warp_of(place), lane_of(place), {}};
    float *stored = head_state<SIZE>(arguments, &run, place.x);
    if (run.history > 0) {
        scanner.visit_state(stored, [](float &held, float &kept) { held = kept; });
    }
    const float *norm = arguments.output_norm.weight;
    float weights[2] = {norm ? norm[scanner.dimension(0)] : 1.0F, norm ? norm[scanner.dimension(2)] : 1.0F};
    KeyRecord<SIZE> *stages = (KeyRecord<SIZE> *)launch_memory();
    auto request = [&](int number) {
        if (number < count) {
            const Words4 *source =
                (const Words4 *)key_record<SIZE>(arguments, first_index + number, key_head);
            UNROLL for (int at = 0; at < int(sizeof *stages / sizeof(Words4)); at += 2 * SIZE) {
                copy_start((Words4 *)&stages[number % DELTA_STAGES] + at + place.thread,
                           source + at + place.thread);
            }
            if (scanner.warp == 0) {
                prefetch(value_record<SIZE>(arguments, first_index + number, place.x),
                         sizeof(ValueRecord<SIZE>), scanner.lane);
            }
        }
        copies_close_batch();
    };
    await_inputs();
    for (int number = 0; number < DELTA_STAGES; number++) {
        request(number);
    }
    copies_await<DELTA_STAGES - 1>();
    group_barrier();
    KEEP_LOOP for (int number = 0; number < count; number++, chunk.start += DELTA_CHUNK) {
        float gates[8];
        UNROLL for (int at = 0; at < 8; at++) {
            const float *gate = row_values(arguments.gate, chunk.row(scanner.token(at))) + place.x * SIZE;
            gates[at] = chunk.has(scanner.token(at)) ? gate[scanner.dimension(at)] : 0.0F;
        }
        Square results = {};
        scanner.advance(stages[number % DELTA_STAGES],
                        *value_record<SIZE>(arguments, first_index + number, place.x), results);
        scanner.note_squares(results, memory->squares[number % 2][scanner.warp]);
        copies_await<DELTA_STAGES - 2>();
        group_barrier();
        request(number + DELTA_STAGES);
        scanner.emit(chunk, results, gates, weights, memory->squares[number % 2]);
    }
    if (run.commits) {
        scanner.visit_state(stored, [](float &held, float &kept) { kept = held; });
        keep_last_inputs<SIZE>(arguments, place, &run);
    }
}

// Grid: [value head][prompt run], of two threads for each dimension of a head.
KERNEL(delta_scan, DeltaArguments, 2 * DELTA_MAX_HEAD, 1) {
    THREADGROUP(ScanMemory, memory);
    if (arguments.head_size == 128) {
        scan_chunks<128>(arguments, place, memory);
    } else if (arguments.head_size == 64) {
        scan_chunks<64>(arguments, place, memory);
    } else {
        scan_chunks<32>(arguments, place, memory);
    }
}
