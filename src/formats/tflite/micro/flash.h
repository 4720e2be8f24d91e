#pragma once

#include "src/formats/tflite/file.h"
#include "src/plan/plan.h"

namespace quantplan::tflite {

// Where the bytes of a quantized file, or of Vela's, go. The parts add up to `file_bytes`.
MemoryUse::Parts FlashParts(const File& file, int64_t file_bytes);

}  // namespace quantplan::tflite
