// Short vectors that load and store in one instruction.
#pragma once

template <typename Type, int COUNT>
struct alignas(sizeof(Type) * COUNT) Packed {
    Type members[COUNT];

    FUNCTION Type &operator[](int index) {
        return members[index];
    }

    FUNCTION const Type &operator[](int index) const {
        return members[index];
    }
};

using Floats2 = Packed<float, 2>;
using Floats4 = Packed<float, 4>;
using Words4 = Packed<uint32_t, 4>;
