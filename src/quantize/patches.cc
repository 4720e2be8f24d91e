#include "src/quantize/patches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/passes/window.h"

namespace quantplan {
namespace {

// Adds an inner axis to a list of offsets: each becomes `count` of them, `step` apart.
std::vector<int32_t> Refine(const std::vector<int32_t>& offsets, int64_t count, int64_t step) {
  std::vector<int32_t> refined;
  refined.reserve(offsets.size() * count);
  for (const int32_t offset : offsets) {
    for (int64_t i = 0; i < count; ++i) refined.push_back(static_cast<int32_t>(offset + i * step));
  }
  return refined;
}

int64_t Stride(const Shape& shape, size_t axis) {
  return ElementCount(std::span(shape).subspan(axis + 1));
}

}  // namespace

bool HasPatches(const Node& layer) {
  return layer.Is("Conv") || layer.Is("MatMul") || (layer.Is("Gemm") && !layer.Int("transA", 0));
}

Patches::Patches(const Node& layer, const Shape& weight_shape, const Shape& input_shape)
    : input_shape_(input_shape), padded_shape_(input_shape) {
  if (!layer.Is("Conv")) {
    starts_ = Refine({0}, ElementCount(input_shape) / input_shape.back(), input_shape.back());
    taps_ = Refine({0}, input_shape.back(), 1);
    return;
  }
  const Window window(layer, {weight_shape.begin() + 2, weight_shape.end()}, input_shape);
  groups_ = layer.Int("group", 1);
  leading_pads_ = window.begin;
  for (size_t i = 0; i < window.kernel.size(); ++i)
    padded_shape_[i + 2] += window.begin[i] + window.end[i];
  starts_ = Refine({0}, input_shape[0], Stride(padded_shape_, 0));
  taps_ = Refine({0}, input_shape[1], Stride(padded_shape_, 1));
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t outputs = (padded_shape_[i + 2] - window.Extent(i)) / window.strides[i] + 1;
    starts_ = Refine(starts_, outputs, window.strides[i] * Stride(padded_shape_, i + 2));
    taps_ = Refine(taps_, window.kernel[i], window.dilations[i] * Stride(padded_shape_, i + 2));
    plane_ *= outputs;
  }
}

std::vector<int32_t> Patches::Choose(int64_t count, std::mt19937& random) const {
  count = std::min(count, positions());
  std::vector<int32_t> chosen(count);
  for (int64_t i = 0; i < count; ++i) {  // One from each of `count` equal stretches.
    const int64_t first = i * positions() / count;
    const int64_t length = (i + 1) * positions() / count - first;
    chosen[i] = static_cast<int32_t>(first + (length > 1 ? random() % length : 0));
  }
  return chosen;
}

Tensor Patches::Pad(const Tensor& input) const {
  const Shape& shape = input.shape();
  if (shape == padded_shape_) return input;
  std::vector<int32_t> lines = Refine({0}, shape[0] * shape[1], Stride(padded_shape_, 1));
  int64_t corner = leading_pads_.back();
  for (size_t axis = 2; axis + 1 < shape.size(); ++axis) {
    lines = Refine(lines, shape[axis], Stride(padded_shape_, axis));
    corner += leading_pads_[axis - 2] * Stride(padded_shape_, axis);
  }
  Tensor padded(Type::kFloat, padded_shape_);
  const float* from = input.floats().data();
  float* to = padded.floats().data() + corner;
  for (const int32_t line : lines) {
    std::copy_n(from, shape.back(), to + line);
    from += shape.back();
  }
  return padded;
}

void Patches::Gather(const Tensor& input, const std::vector<int32_t>& positions,
                     MatrixView columns) const {
  const Tensor padded = Pad(input);
  const float* values = padded.floats().data();
  std::vector<int32_t> starts(positions.size());
  std::ranges::transform(positions, starts.begin(), [&](int32_t p) { return starts_[p]; });
  for (size_t k = 0; k < taps_.size(); ++k) {
    const float* from = values + taps_[k];
    float* to = columns.data + k * columns.stride;
#pragma omp simd
    for (size_t i = 0; i < starts.size(); ++i) to[i] = from[starts[i]];
  }
}

void Patches::GatherOutput(const Tensor& output, const std::vector<int32_t>& positions,
                           MatrixView columns) const {
  std::vector<int64_t> starts(positions.size());
  std::ranges::transform(positions, starts.begin(), [&](int32_t p) {
    return p / plane_ * plane_ * columns.rows + p % plane_;
  });
  const float* values = output.floats().data();
  for (int64_t channel = 0; channel < columns.rows; ++channel) {
    float* to = columns.data + channel * columns.stride;
    for (size_t i = 0; i < starts.size(); ++i) to[i] = values[starts[i] + channel * plane_];
  }
}

void PatchSample::AddRun(const Shape& input_shape, int64_t count, std::mt19937& random) {
  const bool as_before = !runs_.empty() && runs_.back().first->input_shape() == input_shape;
  const auto patches = as_before
                           ? runs_.back().first
                           : std::make_shared<const Patches>(layer_, weight_shape_, input_shape);
  columns_ += std::ssize(runs_.emplace_back(patches, patches->Choose(count, random)).second);
}

Matrix PatchSample::Gather(const std::function<const Tensor&(int)>& tensor, int64_t rows) const {
  Matrix columns(rows > 0 ? rows : runs_[0].first->length(), columns_);
  int64_t first = 0;
  for (int run = 0; const auto& [patches, positions] : runs_) {
    const MatrixView own = columns.View().Columns(first, std::ssize(positions));
    rows > 0 ? patches->GatherOutput(tensor(run), positions, own)
             : patches->Gather(tensor(run), positions, own);
    first += own.columns;
    ++run;
  }
  if (!std::isfinite(SumOfMagnitudes(columns.values))) {
    std::ranges::replace_if(columns.values, [](float value) { return !std::isfinite(value); }, 0);
  }
  return columns;
}

}  // namespace quantplan
