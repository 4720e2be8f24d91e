// The search for the scales of ggml's block types. See block_layout.h for the terms.
#pragma once

#include <span>

#include "src/base/matrix.h"
#include "src/quantize/block_layout.h"

namespace quantplan {

// Sets the units that the groups of a block share, if it has several.
void ChooseUnits(std::span<const float> weights, const BlockType& type, BlockFields& block);

// One group of one row, in the order of a curvature whose inputs from `begin` on are the group's.
struct BlockGroup {
  const Matrix& lower;
  int64_t begin;
  std::span<const int> positions;  // In the row.
  std::span<const float> targets;  // The weights that would cancel all the errors made so far.
};

// Rounds the group with compensation on each of many grids, and writes the one that leaves the
// least error into its block.
void RoundGroup(const BlockGroup& group, const BlockType& type, BlockFields& block);

}  // namespace quantplan
