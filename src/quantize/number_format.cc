#include "src/quantize/number_format.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/quantize/block_types.h"
#include "src/quantize/round_weights.h"

namespace quantplan {

const NumberFormat& FindFormat(const std::string& name) {
  static const auto kFormats = [] {
    std::vector<NumberFormat> rows = {{kFloatBits, 0, "float32", nullptr}};
    // Weights and activations have up to 16 bits, and biases up to 64.
    for (int bits = 2; bits <= 64; ++bits)
      rows.push_back({bits, 0, std::format("int{}", bits), &kUniformIntegers});
    rows.insert(rows.end(), BlockFormats().begin(), BlockFormats().end());
    return rows;
  }();
  const auto row = std::ranges::find(kFormats, name, &NumberFormat::name);
  if (row == kFormats.end()) throw InputError("there is no number format '{}'", name);
  return *row;
}

NumberFormat FormatOfWidth(int bits) {
  return FindFormat(bits == kFloatBits ? "float32" : std::format("int{}", bits));
}

}  // namespace quantplan
