#include "src/quantize/block_types.h"

#include <algorithm>
#include <bit>

#include "src/quantize/block_layout.h"

namespace quantplan {
namespace {

using PackedBytes = std::vector<uint8_t>;

void PutHalf(float value, PackedBytes& bytes) {
  const auto half = std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  bytes.push_back(half & 0xFF);
  bytes.push_back(half >> 8);
}

// Some of the bits of each of a list of integers. A byte is filled from its low end, by integers
// that are `stride` apart in the list.
struct BitPlane {
  int count;
  int bias = 0;  // Added to each integer first.
  int first_bit = 0;
  int width;
  int stride = 1;
};

void PutPlane(std::span<const int8_t> integers, const BitPlane& plane, PackedBytes& bytes) {
  const int per_byte = 8 / plane.width;
  const int mask = (1 << plane.width) - 1;
  for (int start = 0; start < plane.count; start += per_byte * plane.stride) {
    for (int i = start; i < start + plane.stride; ++i) {
      int byte = 0;
      for (int slot = 0; slot < per_byte; ++slot) {
        const int code = integers[i + slot * plane.stride] + plane.bias;
        byte |= ((code >> plane.first_bit) & mask) << (slot * plane.width);
      }
      bytes.push_back(byte);
    }
  }
}

void PutNonlinearLevels(const BlockFields& block, int count, PackedBytes& bytes) {
  std::array<int8_t, 256> indices{};
  for (int i = 0; i < count; ++i) {
    const auto is_below = [&](float level) { return level < static_cast<float>(block.levels[i]); };
    indices[i] = static_cast<int8_t>(std::ranges::count_if(kNonlinearLevels, is_below));
  }
  PutPlane(indices, {.count = count, .width = 4, .stride = 16}, bytes);
}

// Eight scales and eight offsets of 6 bits. The first four of each have a byte of their own, and
// lend its top two bits to the last four, whose low bits follow.
void PutScalesAndOffsets(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutHalf(block.offset_unit, bytes);
  for (const auto& integers : {block.scales, block.offsets}) {
    for (int g = 0; g < 4; ++g) bytes.push_back(integers[g] | (integers[g + 4] >> 4) << 6);
  }
  for (int g = 4; g < 8; ++g)
    bytes.push_back((block.scales[g] & 15) | (block.offsets[g] & 15) << 4);
}

void PackQ40(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutPlane(block.levels, {.count = 32, .bias = 8, .width = 4, .stride = 16}, bytes);
}

void PackQ41(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutHalf(-block.offset_unit, bytes);
  PutPlane(block.levels, {.count = 32, .width = 4, .stride = 16}, bytes);
}

void PackQ50(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutPlane(block.levels, {.count = 32, .bias = 16, .first_bit = 4, .width = 1}, bytes);
  PutPlane(block.levels, {.count = 32, .bias = 16, .width = 4, .stride = 16}, bytes);
}

void PackQ51(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutHalf(-block.offset_unit, bytes);
  PutPlane(block.levels, {.count = 32, .first_bit = 4, .width = 1}, bytes);
  PutPlane(block.levels, {.count = 32, .width = 4, .stride = 16}, bytes);
}

void PackQ80(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutPlane(block.levels, {.count = 32, .width = 8}, bytes);
}

void PackIq4Nl(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutNonlinearLevels(block, 32, bytes);
}

void PackIq4Xs(const BlockFields& block, PackedBytes& bytes) {
  PutHalf(block.unit, bytes);
  PutPlane(block.scales, {.count = 8, .bias = 32, .first_bit = 4, .width = 2}, bytes);
  PutPlane(block.scales, {.count = 8, .bias = 32, .width = 4}, bytes);
  PutNonlinearLevels(block, 256, bytes);
}

void PackQ2K(const BlockFields& block, PackedBytes& bytes) {
  for (int g = 0; g < 16; ++g) bytes.push_back(block.scales[g] | block.offsets[g] << 4);
  PutPlane(block.levels, {.count = 256, .width = 2, .stride = 32}, bytes);
  PutHalf(block.unit, bytes);
  PutHalf(block.offset_unit, bytes);
}

void PackQ3K(const BlockFields& block, PackedBytes& bytes) {
  PutPlane(block.levels, {.count = 256, .bias = 4, .first_bit = 2, .width = 1, .stride = 32},
           bytes);
  PutPlane(block.levels, {.count = 256, .bias = 4, .width = 2, .stride = 32}, bytes);
  PutPlane(block.scales, {.count = 16, .bias = 32, .width = 4, .stride = 8}, bytes);
  PutPlane(block.scales, {.count = 16, .bias = 32, .first_bit = 4, .width = 2, .stride = 4}, bytes);
  PutHalf(block.unit, bytes);
}

void PackQ4K(const BlockFields& block, PackedBytes& bytes) {
  PutScalesAndOffsets(block, bytes);
  PutPlane(block.levels, {.count = 256, .width = 4, .stride = 32}, bytes);
}

void PackQ5K(const BlockFields& block, PackedBytes& bytes) {
  PutScalesAndOffsets(block, bytes);
  PutPlane(block.levels, {.count = 256, .first_bit = 4, .width = 1, .stride = 32}, bytes);
  PutPlane(block.levels, {.count = 256, .width = 4, .stride = 32}, bytes);
}

void PackQ6K(const BlockFields& block, PackedBytes& bytes) {
  PutPlane(block.levels, {.count = 256, .bias = 32, .width = 4, .stride = 64}, bytes);
  PutPlane(block.levels, {.count = 256, .bias = 32, .first_bit = 4, .width = 2, .stride = 32},
           bytes);
  PutPlane(block.scales, {.count = 16, .width = 8}, bytes);
  PutHalf(block.unit, bytes);
}

// Q8_0 could hold -128, but ggml never writes it, and its kernels negate bytes.
// clang-format off
constexpr auto kBlockTypes = std::to_array<BlockType>({
    // name  ggml bits block group  grid                levels       scales
    {"Q2_K",   10, 2, 256, 16, BlockGrid::kOffset,    {0, 3},      {0, 15},     PackQ2K},
    {"Q3_K",   11, 3, 256, 16, BlockGrid::kLinear,    {-4, 3},     {-32, 31},   PackQ3K},
    {"IQ4_XS", 23, 4, 256, 32, BlockGrid::kNonlinear, {-127, 113}, {-32, 31},   PackIq4Xs},
    {"IQ4_NL", 20, 4, 32,  32, BlockGrid::kNonlinear, {-127, 113}, {1, 1},      PackIq4Nl},
    {"Q4_0",   2,  4, 32,  32, BlockGrid::kLinear,    {-8, 7},     {1, 1},      PackQ40},
    {"Q4_K",   12, 4, 256, 32, BlockGrid::kOffset,    {0, 15},     {0, 63},     PackQ4K},
    {"Q4_1",   3,  4, 32,  32, BlockGrid::kOffset,    {0, 15},     {1, 1},      PackQ41},
    {"Q5_0",   6,  5, 32,  32, BlockGrid::kLinear,    {-16, 15},   {1, 1},      PackQ50},
    {"Q5_K",   13, 5, 256, 32, BlockGrid::kOffset,    {0, 31},     {0, 63},     PackQ5K},
    {"Q5_1",   7,  5, 32,  32, BlockGrid::kOffset,    {0, 31},     {1, 1},      PackQ51},
    {"Q6_K",   14, 6, 256, 16, BlockGrid::kLinear,    {-32, 31},   {-128, 127}, PackQ6K},
    {"Q8_0",   8,  8, 32,  32, BlockGrid::kLinear,    {-127, 127}, {1, 1},      PackQ80},
});
// clang-format on

}  // namespace

std::span<const NumberFormat> BlockFormats() {
  static const auto kFormats = [] {
    std::vector<NumberFormat> rows;
    for (const BlockType& type : kBlockTypes) {
      PackedBytes block;
      type.pack({}, block);
      rows.push_back({.bits = type.bits,
                      .block_size = type.block_size,
                      .name = std::string(type.name),
                      .block_type = &type,
                      .block_bytes = std::ssize(block)});
    }
    return rows;
  }();
  return kFormats;
}

std::vector<NumberFormat> BlockFormatsFor(int64_t row_length) {
  std::vector<NumberFormat> formats;
  for (const NumberFormat& format : BlockFormats()) {
    if (row_length % format.block_size == 0) formats.push_back(format);
  }
  return formats;
}

int GgmlTypeOf(const NumberFormat& format) { return format.block_type->ggml_type; }

}  // namespace quantplan
