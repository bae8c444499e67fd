#pragma once

#include "shape.h"
#include "weights/gguf_writer.h"

// Declares a made-up byte-level BPE vocabulary of the shape's size, and a ChatML template.
void vocabulary_put(GgufWriter *writer, const Shape *shape);
