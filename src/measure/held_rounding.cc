#include "src/measure/held_rounding.h"

#include <utility>

namespace quantplan {

HeldRounding::HeldRounding(RoundedWeights rounded, const NumberFormat& format)
    : rest(std::move(rounded)) {
  if (format.bits > 8) return;
  const std::vector<int16_t> codes = std::exchange(rest.codes, {});
  narrow_codes.assign(codes.begin(), codes.end());
}

RoundedWeights HeldRounding::Restored() const {
  RoundedWeights rounded = rest;
  rounded.codes.insert(rounded.codes.end(), narrow_codes.begin(), narrow_codes.end());
  return rounded;
}

}  // namespace quantplan
