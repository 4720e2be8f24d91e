// The ways in which a tensor's values can be stored. Each is a row of one table.
#pragma once

#include <string>
#include <tuple>

#include "src/passes/structure.h"

namespace quantplan {

struct Codec;      // See round_weights.h.
struct BlockType;  // See block_layout.h.

// Formats are ordered from the narrowest to the widest. The default is float32.
struct NumberFormat {
  int bits = kFloatBits;
  // Each run of this many inputs has a scale of its own. With 0, a channel has one scale.
  int64_t block_size = 0;
  std::string name = "float32";
  const Codec* codec = nullptr;  // Of uniform integers.
  // Of one of ggml's types, whose blocks hold their own scales, and the bytes of such a block.
  const BlockType* block_type = nullptr;
  int64_t block_bytes = 0;

  bool operator==(const NumberFormat&) const = default;
  std::strong_ordering operator<=>(const NumberFormat& other) const {
    constexpr int64_t kWholeBlocks = 256;  // Of any of ggml's types.
    const auto key = [](const NumberFormat& format) {
      return std::tuple(format.Bytes(kWholeBlocks), format.block_size,
                        std::string_view(format.name));
    };
    return key(*this) <=> key(other);
  }

  [[nodiscard]] bool is_float() const { return codec == nullptr && block_type == nullptr; }
  [[nodiscard]] bool is_wide_integer() const { return bits > 8 && !is_float(); }
  // For each value, with its share of the scales that a block holds: 4.5 for Q4_K.
  [[nodiscard]] double stored_bits() const {
    if (!block_type) return bits;
    return 8.0 * static_cast<double>(block_bytes) / static_cast<double>(block_size);
  }
  // Of so many values packed end to end. That leaves out the scales, unless blocks hold them.
  [[nodiscard]] int64_t Bytes(int64_t elements) const {
    if (block_type) return elements / block_size * block_bytes;
    return (elements * bits + 7) / 8;
  }
};

// Throws InputError if no row has that name.
const NumberFormat& FindFormat(const std::string& name);

// What a width in a flag, a pin or a target means: uniform integers, or float for kFloatBits.
NumberFormat FormatOfWidth(int bits);

// The decision that planning makes: a format for each tensor.
using Allocation = std::map<TensorId, NumberFormat>;

}  // namespace quantplan
