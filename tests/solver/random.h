#pragma once

#include <random>

namespace gp::testing {

// The standard distributions differ between libraries, so a seed would not name one case.
class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  double Real(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_()) / 0x1p32;
  }
  // Both ends are included.
  int Whole(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }

 private:
  std::mt19937 engine_;
};

}  // namespace gp::testing
