#include "src/language/head.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

constexpr int64_t kHeadRowsHeld = 1024;
// A lower probability adds nothing to a sum of floats, and its denormal products would be slow.
constexpr float kLeastLogProbability = -40;

auto AsArray(std::span<const float> values) {
  return Eigen::Map<const Eigen::ArrayXf>(values.data(), std::ssize(values));
}

Eigen::ArrayXf ProbabilitiesOf(const Eigen::ArrayXf& logarithms) {
  return logarithms.max(kLeastLogProbability).exp();
}

// The sums are in double, as KL is a small difference between two of them.
Eigen::ArrayXf LogProbabilities(std::span<const float> logits) {
  const Eigen::ArrayXf shifted = AsArray(logits) - AsArray(logits).maxCoeff();
  return shifted - static_cast<float>(std::log(ProbabilitiesOf(shifted).cast<double>().sum()));
}

}  // namespace

Matrix Logits(const gguf::StoredTensor& head, MatrixView hidden) {
  Matrix logits(hidden.rows, head.rows());
  for (int64_t first = 0; first < head.rows(); first += kHeadRowsHeld) {
    const Matrix rows = head.Rows(first, kHeadRowsHeld);
    Multiply(hidden, rows.View().T(), logits.View().Columns(first, rows.rows));
  }
  return logits;
}

void AddHeadGradient(const gguf::StoredTensor& head, const Matrix& logit_gradient,
                     MatrixView hidden_gradient) {
  for (int64_t first = 0; first < head.rows(); first += kHeadRowsHeld) {
    const Matrix rows = head.Rows(first, kHeadRowsHeld);
    Multiply(logit_gradient.View().Columns(first, rows.rows), rows.View(), hidden_gradient, 1, 1);
  }
}

// KL is d' (diag(p) - p p') d / 2. With e = +-sqrt(p), that matrix is the covariance of
// e - p sum(e).
void DrawCotangent(double share, std::mt19937& random, std::span<float> logits) {
  const Eigen::ArrayXf p = ProbabilitiesOf(LogProbabilities(logits));
  Eigen::ArrayXf e = p.sqrt();
  uint32_t signs = 0;
  for (int64_t i = 0; i < e.size(); ++i) {
    if (i % 32 == 0) signs = random();
    e[i] *= 1 - 2 * static_cast<float>(signs >> (i % 32) & 1);
  }
  Eigen::Map<Eigen::ArrayXf>(logits.data(), e.size()) =
      static_cast<float>(std::sqrt(share / 2)) * (e - p * e.sum());
}

TokenScore ScoreToken(std::span<const float> float_logits, std::span<const float> logits,
                      int64_t next) {
  const Eigen::ArrayXf want = LogProbabilities(float_logits);
  const Eigen::ArrayXf got = LogProbabilities(logits);
  const auto likeliest = std::ranges::max_element(float_logits) - float_logits.begin();
  return {.kl = std::max((ProbabilitiesOf(want) * (want - got)).cast<double>().sum(), 0.0),
          .noise = (AsArray(logits) - AsArray(float_logits)).square().sum(),
          .signal = AsArray(float_logits).square().sum(),
          .agrees = logits[likeliest] == AsArray(logits).maxCoeff(),
          .surprise = -got[next],
          .float_surprise = -want[next]};
}

}  // namespace quantplan
