#pragma once

#include <map>
#include <string>
#include <vector>

#include "src/plan/goal.h"
#include "src/targets/target.h"

namespace quantplan {

// The formats that one tensor may take, ascending.
struct AllowedFormats {
  std::vector<NumberFormat> defaults;
  // Wider ones, which are only for an accuracy limit that cannot be met without them. A tensor that
  // takes one is called raised.
  std::vector<NumberFormat> reserve;
  std::string pin;   // As typed, if one applies.
  std::string rule;  // The target's, if it set aside the widths that were asked for.
};

using AllowedByTensor = std::map<TensorId, AllowedFormats>;

// If the grid has integers wider than 8 bits, the weight needs at least so many.
struct Pairing {
  TensorId weight, grid;
  int least_weight_bits;
};

std::vector<Pairing> Pairings(const Structure& structure, const Target& target);

// Applies the goal's widths and pins, then the target's rules. Throws InputError on a width that
// the target lacks.
AllowedByTensor AllowFormats(const Structure& structure, const Target& target, const Goal& goal);

}  // namespace quantplan
