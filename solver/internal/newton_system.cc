#include "solver/internal/newton_system.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gp::internal {
namespace {

// No row weighs more than if its slack were this. A heavier one would round away the curvature of
// the others. The damping is in proportion to the step, so the solution does not move.
constexpr double kLeastSlack = 1e-11;
constexpr int kMaxRefinements = 6;

}  // namespace

NewtonSystem::NewtonSystem(const StandardForm& form) : form_(form), rows_(form.exponents) {
  const SparseRows& a = form.exponents;
  std::vector<int> seen_in(form.variables(), -1);
  for (int i = 0; i < form.blocks(); ++i) {
    if (form.block_start[i + 1] - form.block_start[i] == 1) continue;
    sums_.push_back(i);
    for (int p = a.start[form.block_start[i]]; p < a.start[form.block_start[i + 1]]; ++p) {
      if (std::exchange(seen_in[a.column[p]], i) != i) rows_.Add(a.column[p], 0);
    }
    rows_.EndRow();
  }
  weights_.resize(rows_.rows());
  matrix_.emplace(rows_, form.variables(), NormalMatrix::Weights::kPositive);
}

bool NewtonSystem::Factor(const Point& point) {
  const auto& [y, nu, z] = point;
  std::ranges::copy(form_.exponents.value, rows_.value.begin());
  const int inequalities = form_.inequality_terms();
  for (int k = 0; k < inequalities; ++k) weights_[k] = nu[k] / (z[k] + kLeastSlack);

  // An equality weighs as much as a firmly active inequality does at this stage.
  double mu = 0;
  for (int k = 0; k < inequalities; ++k) mu += nu[k] * z[k] / inequalities;
  for (int k = inequalities; k < form_.terms(); ++k) {
    const double size = std::max(std::abs(nu[k]), 1.0);
    weights_[k] = size / std::clamp(1e-4 * mu / size, 1e-9, 1e-6);
  }

  Vector& gradient = residual_;
  gradient.assign(form_.variables(), 0);
  for (int row = form_.terms(); const int i : sums_) {
    double slack = 0;
    for (int k = form_.block_start[i]; k < form_.block_start[i + 1]; ++k) {
      weights_[k] = nu[k] / (1 + z[k]);
      slack += weights_[k] * (z[k] + kLeastSlack);
      form_.exponents.AddRow(k, weights_[k], gradient);
    }
    weights_[row] = 1 / slack;
    for (int p = rows_.start[row]; p < rows_.start[row + 1]; ++p) {
      rows_.value[p] = std::exchange(gradient[rows_.column[p]], 0);
    }
    ++row;
  }
  return matrix_->Factor(rows_.value, weights_);
}

void NewtonSystem::ApplyWeights(Vector& per_term) const {
  for (int row = form_.terms(); const int i : sums_) {
    const int begin = form_.block_start[i], end = form_.block_start[i + 1];
    double common = 0;
    for (int k = begin; k < end; ++k) common += weights_[k] * per_term[k];
    common *= weights_[row++];
    for (int k = begin; k < end; ++k) per_term[k] += common;
  }
#pragma omp simd
  for (std::size_t k = 0; k < per_term.size(); ++k) per_term[k] *= weights_[k];
}

// Conjugate gradients on A' W A, preconditioned by its factor. Updating dnu by increments keeps
// the rounding errors of the heavy rows from returning at each pass.
void NewtonSystem::Refine(const Vector& dual, double accuracy, Point& step) {
  const SparseRows& a = form_.exponents;
  residual_ = dual;
  a.AddRows(-1, step.nu, residual_);
  search_nu_.resize(form_.terms());
  double previous_product = 0;
  for (int pass = 0; pass <= kMaxRefinements; ++pass) {
    const double error = LargestMagnitude(residual_);
    if (pass > 0 && error <= accuracy) break;
    preconditioned_ = residual_;
    matrix_->Solve(preconditioned_);
    const double product = Dot(residual_, preconditioned_);
    if (!(product > 0)) break;
    if (pass > 1) AddScaled(product / previous_product, search_, preconditioned_);
    search_.swap(preconditioned_);
    previous_product = product;

    for (int k = 0; k < form_.terms(); ++k) search_nu_[k] = a.RowDot(k, search_);
    ApplyWeights(search_nu_);
    Vector& image = preconditioned_;
    image.assign(form_.variables(), 0);
    a.AddRows(1, search_nu_, image);
    const double length = pass == 0 ? 1 : product / Dot(search_, image);
    // A very long step follows a direction that no term depends on.
    if (!(length > 0 && length < 1e6)) break;
    AddScaled(-length, image, residual_);
    if (pass > 0 && LargestMagnitude(residual_) > 10 * error) break;
    AddScaled(length, search_, step.y);
    AddScaled(length, search_nu_, step.nu);
  }
}

void NewtonSystem::Solve(const Point& point, const RightSide& right, double accuracy, Point& step) {
  const int inequalities = form_.inequality_terms();
  step.y.assign(form_.variables(), 0);
  step.nu.resize(form_.terms());
  step.z.resize(inequalities);
#pragma omp simd
  for (int k = 0; k < inequalities; ++k) {
    step.nu[k] = right.product[k] / point.nu[k] - right.primal[k];
  }
  for (int k = inequalities; k < form_.terms(); ++k) step.nu[k] = -right.primal[k];
  ApplyWeights(step.nu);
  Refine(right.dual, accuracy, step);
#pragma omp simd
  for (int k = 0; k < inequalities; ++k) {
    step.z[k] = (right.product[k] - point.z[k] * step.nu[k]) / point.nu[k];
  }
}

}  // namespace gp::internal
