#include "src/quantize/moments.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "src/base/errors.h"
#include "src/quantize/block_layout.h"
#include "src/quantize/block_types.h"
#include "src/quantize/coupled_rows.h"

namespace quantplan {
namespace {

// Shares of the mean variance that are added to the diagonal. The second grows as patches get few
// against their length, since the smallest eigenvalues are then underestimated.
constexpr double kDamping = 0.01;
constexpr double kDampingPerScarcity = 0.1;

// The Fisher factors come from few runs, so they are blended with what is known well.
constexpr float kCovarianceShare = 0.7F;
// The channels' factor is square, so this many already take 64 MB.
constexpr int64_t kMostCoupledChannels = 4096;
// The share of each correlation between channels that is believed.
constexpr float kChannelCoupling = 0.4F;

// DecomposeDamped adds this many median variances for each share of an input's own.
constexpr double kMedianDamping = 2.5;

using SortInputs = void (*)(std::span<const float> variances, std::vector<int>& order);

void SortByVariance(std::span<const float> variances, std::vector<int>& order) {
  std::ranges::stable_sort(order, {}, [&](int i) { return variances[i]; });
}

// The same, but the inputs that share a scale in any of ggml's types stay together.
void SortGroupsByVariance(std::span<const float> variances, std::vector<int>& order) {
  SortByVariance(variances, order);
  for (const int size : {kSmallestGroup, kLargestGroup}) {
    std::vector<double> sums(variances.size() / size + 1);
    for (size_t i = 0; i < variances.size(); ++i) sums[i / size] += variances[i];
    std::ranges::stable_sort(order, {}, [&](int i) { return std::pair(sums[i / size], i / size); });
  }
}

// Factors the symmetric matrix whose lower triangle `entry` gives, plus `damping` on the diagonal.
// The damping grows tenfold until the sum is positive definite.
template <typename Entry>
Curvature Decompose(int size, Entry entry, double damping, SortInputs sort = SortByVariance) {
  // A constant input's variance is only the rounding error of a subtraction, and a compiler may
  // fuse that subtraction in one place and not in another. Sorting needs one value for each input.
  std::vector<float> diagonal(size);
  for (int i = 0; i < size; ++i) diagonal[i] = entry(i, i);
  const bool finite = std::isfinite(SumOfMagnitudes(diagonal));

  Curvature curvature{std::vector<int>(size), Matrix(size, size)};
  std::vector<int>& order = curvature.order;
  std::iota(order.begin(), order.end(), 0);
  if (finite) sort(diagonal, order);
  damping = std::max(damping, 1e-30);
  while (finite && damping < FLT_MAX) {
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j < i; ++j)
        curvature.lower(i, j) = entry(std::max(order[i], order[j]), std::min(order[i], order[j]));
      curvature.lower(i, i) = diagonal[order[i]] + static_cast<float>(damping);
    }
    if (Cholesky(curvature.lower)) return curvature;
    damping *= 10;
  }
  throw InputError("the model's values overflow on these samples");
}

Curvature DecomposeDamped(const Matrix& covariance, double damping, SortInputs sort) {
  // The mean variance would be that of a few outliers, and the median of all might be a dead input.
  std::vector<float> live;
  for (int64_t i = 0; i < covariance.rows; ++i) {
    if (covariance(i, i) > 0) live.push_back(covariance(i, i));
  }
  std::ranges::sort(live);
  const double median = live.empty() ? 0 : live[live.size() / 2];
  const auto growth = static_cast<float>(1 + damping);
  const auto entry = [&](int i, int j) { return covariance(i, j) * (i == j ? growth : 1); };
  return Decompose(static_cast<int>(covariance.rows), entry, kMedianDamping * damping * median,
                   sort);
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

void Fisher::Add(MatrixView gradient, int64_t groups) {
  const int64_t rows = gradient.rows / groups;
  if (runs++ == 0) {
    inputs.assign(groups, Matrix(gradient.columns, gradient.columns));
    if (groups == 1 && rows <= kMostCoupledChannels) channels = Matrix(rows, rows);
  }
  for (int64_t g = 0; g < groups; ++g) AddGram(gradient.Rows(g * rows, rows).T(), inputs[g]);
  if (channels.rows > 0) AddGram(gradient, channels);
}

std::vector<Curvature> Factor(const Moments& moments, bool centred, const Fisher& fisher) {
  const std::vector<float> means =
      centred ? moments.Mean() : std::vector<float>(moments.sum.size());
  const float share = 1.0F / static_cast<float>(moments.count);
  // Over all the groups, so that one that was nearly silent is not taken to stay so.
  const int size = static_cast<int>(moments.gram[0].rows);
  double variance = 0;
  for (int i = 0; i < std::ssize(means); ++i) {
    // Not quite the whole mean, to cover the rounding of this subtraction.
    variance += moments.gram[i / size](i % size, i % size) * share - 0.9999 * means[i] * means[i];
  }
  const double damping = (kDamping + kDampingPerScarcity * size * share) * variance /
                         static_cast<double>(means.size());

  std::vector<Curvature> groups;
  for (size_t g = 0; g < moments.gram.size(); ++g) {
    const Matrix& gram = moments.gram[g];
    const float* mean = &means[g * size];
    const auto covariance = [&](int i, int j) { return gram(i, j) * share - mean[i] * mean[j]; };
    if (fisher.runs == 0) {
      groups.push_back(Decompose(size, covariance, damping));
      continue;
    }
    const float weight = (1 - kCovarianceShare) * static_cast<float>(moments.gram.size()) /
                         static_cast<float>(fisher.runs);
    const auto blend = [&](int i, int j) {
      return kCovarianceShare * covariance(i, j) + weight * fisher.inputs[g](i, j);
    };
    groups.push_back(Decompose(size, blend, damping));
  }
  return groups;
}

Curvature FactorDamped(const Matrix& covariance, double damping) {
  return DecomposeDamped(covariance, damping, SortGroupsByVariance);
}

Curvature FactorChannels(const Matrix& covariance, double damping) {
  return DecomposeDamped(covariance, damping, SortByVariance);
}

LayerHessian EstimateHessian(const Moments& moments, bool centred, const Fisher& fisher) {
  LayerHessian hessian{Factor(moments, centred, fisher)};
  const Matrix& channels = fisher.channels;
  if (channels.rows < 2) return hessian;
  double mean = 0;
  for (int64_t c = 0; c < channels.rows; ++c)
    mean += channels(c, c) / static_cast<double>(channels.rows);
  const auto entry = [&](int i, int j) { return channels(i, j) * (i == j ? 1 : kChannelCoupling); };
  hessian.channels = Decompose(static_cast<int>(channels.rows), entry, kDamping * mean);
  return hessian;
}

}  // namespace quantplan
