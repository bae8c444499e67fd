// Input rows in the forms that some matrices want: as records of int8 codes, or of floats.
#pragma once

#include "backend/cpu/kernels.h"

typedef struct Form {
    Packing packing;
    Operand operand;
} Form;

// Matrices that want the same form share it.
typedef struct Forms {
    const Kernels *kernels;
    int row_count;
    uint8_t *room; // borrowed: where the next form's records go, aligned to 64 bytes
    int count;
    Form items[MATMUL_MAX_PARTS];
} Forms;

// The most room that so many rows take, in all forms together.
size_t forms_size(int row_count, int columns);

// Returns where the matrix will find its input. Call it for every matrix before any row is written.
const Operand *forms_add(Forms *forms, const Matrix *matrix);

// Different rows may be written at once.
void forms_write(const Forms *forms, int row, const float *values, int width);
