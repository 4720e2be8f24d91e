// Every weight is held in every format, which is most of a measurement's memory. So integers that
// fit are held in one byte each.
#pragma once

#include "src/quantize/round_weights.h"

namespace quantplan {

struct HeldRounding {
  RoundedWeights rest;  // Without its codes, if they are narrow.
  std::vector<int8_t> narrow_codes;

  HeldRounding() = default;
  HeldRounding(RoundedWeights rounded, const NumberFormat& format);

  [[nodiscard]] RoundedWeights Restored() const;
};

}  // namespace quantplan
