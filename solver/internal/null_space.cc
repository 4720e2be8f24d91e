#include "solver/internal/null_space.h"

#include <utility>

namespace gp::internal {
namespace {

// A column depends on those before it if this share of its squared length is left beside them. The
// matrices hold gradients at a solution, which are good to about 1e-4 where constraints touch.
constexpr double kDependentShare = 1e-7;
constexpr double kNullResidue = 1e-3;

}  // namespace

// Eliminates in the upper triangle of the Gram matrix. A pivot that vanishes marks a column that is
// a combination of those before it, and back substitution gives that combination.
std::vector<Vector> NullSpace(const SparseRows& matrix, int columns) {
  std::vector<Vector> gram(columns, Vector(columns));
  for (int row = 0; row < matrix.rows(); ++row) {
    for (int p = matrix.start[row]; p < matrix.start[row + 1]; ++p) {
      matrix.AddRow(row, matrix.value[p], gram[matrix.column[p]]);
    }
  }
  Vector lengths(columns);
  for (int j = 0; j < columns; ++j) lengths[j] = gram[j][j];

  std::vector<Vector> basis;
  std::vector<int> pivots;
  for (int j = 0; j < columns; ++j) {
    if (gram[j][j] > kDependentShare * lengths[j]) {
      for (int i = j + 1; i < columns; ++i) {
        if (gram[j][i] == 0) continue;
        const double factor = gram[j][i] / gram[j][j];
        const double* const from = gram[j].data();
        double* const to = gram[i].data();
#pragma omp simd
        for (int k = i; k < columns; ++k) to[k] -= factor * from[k];
      }
      pivots.push_back(j);
      continue;
    }
    Vector null(columns);
    null[j] = 1;
    for (auto pivot = pivots.rbegin(); pivot != pivots.rend(); ++pivot) {
      null[*pivot] = -Dot(gram[*pivot], null) / gram[*pivot][*pivot];
    }
    const double largest = LargestMagnitude(null);
    for (double& entry : null) {
      if (std::abs(entry) < kNullResidue * largest) entry = 0;
    }
    basis.push_back(std::move(null));
  }
  return basis;
}

}  // namespace gp::internal
