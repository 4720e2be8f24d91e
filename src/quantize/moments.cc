#include "src/quantize/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/errors.h"

namespace quantplan {
namespace {

// Shares of the mean variance that are added to the diagonal. The second grows as patches get few
// against their length, since the smallest eigenvalues are then underestimated.
constexpr double kDamping = 0.01;
constexpr double kDampingPerScarcity = 0.1;

Curvature FactorGroup(const Matrix& gram, std::span<const float> mean, int64_t count) {
  const int size = static_cast<int>(gram.rows);
  const float share = 1.0F / static_cast<float>(count);
  const auto covariance = [&](int i, int j) {
    return gram(std::max(i, j), std::min(i, j)) * share - mean[i] * mean[j];
  };
  Curvature curvature{std::vector<int>(size), Matrix(size, size)};
  std::vector<int>& order = curvature.order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return covariance(i, i); });

  double variance = 1e-30;  // The second term covers the rounding of the subtraction above.
  for (int i = 0; i < size; ++i) variance += (covariance(i, i) + 1e-4 * mean[i] * mean[i]) / size;
  if (!std::isfinite(variance)) throw InputError("the model's values overflow on these samples");
  double damping = (kDamping + kDampingPerScarcity * size * share) * std::abs(variance);
  do {
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j <= i; ++j) curvature.lower(i, j) = covariance(order[i], order[j]);
      curvature.lower(i, i) += static_cast<float>(damping);
    }
    damping *= 10;
  } while (!Cholesky(curvature.lower));
  return curvature;
}

}  // namespace

void Moments::Add(MatrixView patches, int64_t groups) {
  const int64_t length = patches.rows / groups;
  if (gram.empty()) gram.assign(groups, Matrix(length, length));
  sum.resize(patches.rows);
  count += patches.columns;
  for (int64_t g = 0; g < groups; ++g) AddGram(patches.Rows(g * length, length), gram[g]);
  for (int64_t k = 0; k < patches.rows; ++k)
    sum[k] += Sum({patches.data + k * patches.stride, static_cast<size_t>(patches.columns)});
}

void Moments::Add(const Moments& other) {
  if (count == 0) {
    *this = other;
  } else if (other.count > 0) {
    count += other.count;
    std::ranges::transform(sum, other.sum, sum.begin(), std::plus{});
    for (size_t g = 0; g < gram.size(); ++g) AddTo(gram[g].values, other.gram[g].values);
  }
}

std::vector<float> Moments::Mean() const {
  std::vector<float> mean(sum.size());
  std::ranges::transform(sum, mean.begin(),
                         [&](double s) { return s / static_cast<double>(count); });
  return mean;
}

std::vector<Curvature> Factor(const Moments& moments, bool centred) {
  const std::vector<float> mean = centred ? moments.Mean() : std::vector<float>(moments.sum.size());
  std::vector<Curvature> groups;
  for (const Matrix& gram : moments.gram) {
    const auto group_mean = std::span(mean).subspan(groups.size() * gram.rows, gram.rows);
    groups.push_back(FactorGroup(gram, group_mean, moments.count));
  }
  return groups;
}

}  // namespace quantplan
