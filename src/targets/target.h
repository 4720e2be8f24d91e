#pragma once

#include <string>
#include <vector>

namespace quantplan {

enum class Rounding { kHalfToEven, kHalfAwayFromZero, kHalfUp };

// What a chip or runtime allows.
struct Target {
  struct Widths {
    std::vector<int> bits;
    std::vector<int> default_bits;
  };

  std::string name;
  std::string description;
  Widths weights;
  Widths activations;
  bool per_channel = true;
  // From this width on, weights leave out the most negative integer.
  int narrow_range_from_bits = 8;
  Rounding rounding = Rounding::kHalfToEven;
  int bias_bits = 32;
  // A bias's scale follows from the input's and the weights', and a weight's zero point is 0. Yet a
  // file may have to store them.
  bool stores_implied_constants = true;
  bool writes_packed_weights = false;
  // The accumulator's limit holds for layers whose weights and input are both this narrow.
  int accumulator_bits = 32;
  int integer_kernels_up_to_bits = 8;
  int alignment = 1;  // Of each activation in RAM, in bytes.
};

const std::vector<Target>& BuiltInTargets();
// Throws InputError, with the names that exist.
const Target& FindTarget(const std::string& name);

}  // namespace quantplan
