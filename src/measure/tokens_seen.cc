#include "src/measure/tokens_seen.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/matrix.h"

namespace quantplan {
namespace {

// The first token of a sequence, on which attention rests, can be a thousand times as long as the
// others, and would be all that a covariance holds. Ordinary tokens stay within this many medians.
constexpr float kLongestToken = 3;

}  // namespace

Ints TokenPositions(const Tensors& run, const Tensor& tensor, int64_t positions) {
  Ints all(positions);
  std::iota(all.begin(), all.end(), 0);
  if (!run.contains(kAttentionMask) || tensor.rank() < 3) return all;
  const Tensor& mask = run.at(kAttentionMask);
  const int64_t batch = tensor.shape()[0];
  const int64_t length = tensor.shape()[1];
  if (mask.rank() != 2 || mask.shape()[0] != batch || mask.shape()[1] < length ||
      batch * length != positions)
    return all;

  const Ints is_token = mask.ToInt64s();
  const int64_t past = mask.shape()[1] - length;
  Ints tokens;
  for (const int64_t position : all) {
    if (is_token[position + (position / length + 1) * past] != 0) tokens.push_back(position);
  }
  return tokens.empty() ? all : tokens;
}

Tensor TokenRows(const Tensors& run, const Tensor& input) {
  if (input.size() == 0) return input;
  const int64_t width = input.shape().back();
  const Ints tokens = TokenPositions(run, input, input.size() / width);
  const auto row = [&](const Tensor& of, int64_t i) {
    return of.floats().subspan(i * width, width);
  };

  std::vector<float> norms;
  for (const int64_t token : tokens) {
    const float norm = std::sqrt(Dot(row(input, token), row(input, token)));
    norms.push_back(std::isfinite(norm) ? norm : 0);
  }
  std::vector<float> sorted = norms;
  std::ranges::sort(sorted);
  const float longest = kLongestToken * sorted[sorted.size() / 2];

  const Tensor rows(Type::kFloat, {std::ssize(tokens), width});
  for (int64_t i = 0; i < std::ssize(tokens); ++i)
    AddTo(row(rows, i), row(input, tokens[i]), norms[i] > longest ? longest / norms[i] : 1);
  return rows;
}

}  // namespace quantplan
