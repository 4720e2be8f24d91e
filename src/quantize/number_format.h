// The ways in which a tensor's values can be stored. Each is a row of one table.
#pragma once

#include <string>

#include "src/passes/structure.h"

namespace quantplan {

struct Codec;  // See round_weights.h.

// Formats are ordered from the narrowest to the widest. The default is float32.
struct NumberFormat {
  int bits = kFloatBits;
  // Each run of this many inputs has a scale of its own. With 0, a channel has one scale.
  int64_t block_size = 0;
  std::string name = "float32";
  const Codec* codec = nullptr;  // Float needs none.

  auto operator<=>(const NumberFormat&) const = default;

  [[nodiscard]] bool is_float() const { return codec == nullptr; }
  [[nodiscard]] bool is_wide_integer() const { return bits > 8 && !is_float(); }
  // Of so many values packed end to end, without their scales.
  [[nodiscard]] int64_t Bytes(int64_t elements) const { return (elements * bits + 7) / 8; }
};

// Throws InputError if no row has that name.
const NumberFormat& FindFormat(const std::string& name);

// What a width in a flag, a pin or a target means: uniform integers, or float for kFloatBits.
NumberFormat FormatOfWidth(int bits);

// The decision that planning makes: a format for each tensor.
using Allocation = std::map<TensorId, NumberFormat>;

}  // namespace quantplan
