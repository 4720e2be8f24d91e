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

// How much the model's error depends on each combination of a layer's inputs, and of its channels:
// the two Kronecker factors of the Fisher matrix of its weights. With G the gradient at the weights
// for one run, scaled as if that at the outputs had norm 1, they are the sums of G' G and G G'.
struct Fisher {
  int runs = 0;
  std::vector<Matrix> inputs;  // One a group. Lower triangles.
  Matrix channels;             // Empty for a grouped convolution, or thousands of channels.

  void Add(MatrixView gradient, int64_t groups);
};

// `centred` is for layers with a bias, which takes up the mean of the change. H is the covariance,
// blended with the Fisher factor if there is one.
std::vector<Curvature> Factor(const Moments& moments, bool centred, const Fisher& fisher = {});

// What compensated rounding minimises: the trace of E' C E H, for a change E of the weights.
struct LayerHessian {
  std::vector<Curvature> inputs;  // H
  Curvature channels;             // C. If it is empty, the channels are independent.
};

LayerHessian EstimateHessian(const Moments& moments, bool centred, const Fisher& fisher);

}  // namespace quantplan
