#pragma once

#include <string>
#include <vector>

#include "src/plan/goal.h"
#include "src/targets/target.h"

namespace quantplan {

// The widths that one tensor may take, ascending.
struct AllowedFormats {
  std::vector<int> bits;
  // Wider ones, which are only for an accuracy limit that cannot be met without them.
  std::vector<int> reserve;
  std::string pin;   // As typed, if one applies.
  std::string rule;  // The target's, if it set aside the widths that were asked for.
};

// If the grid has integers wider than 8 bits, the weight needs at least so many. Both are numbered
// as tensors.
struct Pairing {
  int weight, grid;
  int least_weight_bits;
};

std::vector<Pairing> Pairings(const Structure& structure, const Target& target);

// One for each weight, then one for each grid: the numbering of tensors throughout planning.
// Throws InputError on a width that the target lacks.
std::vector<AllowedFormats> AllowFormats(const Structure& structure, const Target& target,
                                         const Goal& goal);

// The name of a tensor in that numbering.
const std::string& TensorName(const Structure& structure, size_t tensor);

}  // namespace quantplan
