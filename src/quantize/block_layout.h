// What the blocks of ggml's types can hold, and how their bytes are laid out.
//
// A block is cut into groups. In every type, the weight i of group g is
//
//   unit * scales[g] * levels[i] - offset_unit * offsets[g],
//
// where the two units are float16 and the rest are small integers. A block of 32 weights is a
// single group, whose scale and offset can only be 1.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace quantplan {

inline constexpr float kLargestHalf = 65504;
inline constexpr int kSmallestGroup = 16;
inline constexpr int kLargestGroup = 32;

// The only levels of IQ4_NL and IQ4_XS. They are closer together where weights are common.
inline constexpr std::array<float, 16> kNonlinearLevels = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

enum class BlockGrid {
  kLinear,     // Every level in the range, and no offset.
  kNonlinear,  // kNonlinearLevels, and no offset.
  kOffset,     // Every level in the range, and an offset.
};

struct BlockFields {
  float unit = 0;
  float offset_unit = 0;
  std::array<int8_t, 16> scales{};
  std::array<int8_t, 16> offsets{};
  std::array<int8_t, 256> levels{};

  [[nodiscard]] float Value(int group, int i) const {
    const float step = unit * static_cast<float>(scales[group]);
    return step * static_cast<float>(levels[i]) - offset_unit * static_cast<float>(offsets[group]);
  }
};

struct BlockType {
  struct Range {
    float low;
    float high;
  };

  std::string_view name;
  int ggml_type;
  int bits;
  int block_size;
  int group_size;
  BlockGrid grid;
  Range levels;
  Range scales;  // And of the offsets.
  // Appends a block's bytes.
  void (*pack)(const BlockFields& block, std::vector<uint8_t>& bytes);

  [[nodiscard]] bool has_one_group() const { return group_size == block_size; }
};

}  // namespace quantplan
