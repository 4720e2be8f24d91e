#pragma once

#include <string_view>

namespace quantplan::tflite {

// Reads any bytes, places their kernels and writes them again, and returns whether they were a
// model. Throws std::logic_error if what it wrote has other operators than it read.
bool TryModel(std::string_view bytes);

}  // namespace quantplan::tflite
