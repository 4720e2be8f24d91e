#pragma once

#include <vector>

#include "src/base/matrix.h"

namespace quantplan {

// The sums of a layer's patches and of their outer products, group by group.
struct Moments {
  int64_t count = 0;
  std::vector<double> sum;
  std::vector<Matrix> gram;  // Lower triangles.

  // One patch a column.
  void Add(MatrixView patches, int64_t groups);
  void Add(const Moments& other);
  [[nodiscard]] std::vector<float> Mean() const;
};

// A group's damped covariance H, with its inputs in order of rising variance, as H = L L'. A change
// e of a channel's weights changes its output by e' H e in the mean square.
struct Curvature {
  std::vector<int> order;
  Matrix lower;
};

// `centred` is for layers with a bias, which takes up the mean of the change.
std::vector<Curvature> Factor(const Moments& moments, bool centred);

}  // namespace quantplan
