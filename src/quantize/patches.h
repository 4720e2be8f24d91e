// Every Conv, Gemm and MatMul is y = W x + b at each of its positions, where x is a patch of its
// input. With patches as columns, one set of matrix routines serves them all.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "src/base/matrix.h"
#include "src/model/node.h"

namespace quantplan {

// Whether Patches takes this layer.
bool HasPatches(const Node& layer);

// The geometry of one layer on one shape of input.
class Patches {
 public:
  Patches(const Node& layer, const Shape& weight_shape, const Shape& input_shape);

  [[nodiscard]] int64_t positions() const { return std::ssize(starts_); }
  // Over all groups. Group g takes rows [g, g + 1) * length() / groups().
  [[nodiscard]] int64_t length() const { return std::ssize(taps_); }
  [[nodiscard]] int64_t groups() const { return groups_; }

  // `count` positions spread over the input, or all if there are no more than that.
  [[nodiscard]] std::vector<int32_t> Choose(int64_t count, std::mt19937& random) const;

  // Gather pads its input. Doing so beforehand saves time if it is called several times.
  [[nodiscard]] Tensor Pad(const Tensor& input) const;
  // Writes one column for each of the positions.
  void Gather(const Tensor& input, const std::vector<int32_t>& positions, MatrixView columns) const;
  // The same for a tensor shaped like the layer's output: one row a channel.
  void GatherOutput(const Tensor& output, const std::vector<int32_t>& positions,
                    MatrixView columns) const;

  [[nodiscard]] const Shape& input_shape() const { return input_shape_; }

 private:
  Shape input_shape_;
  // Element k of the patch at position p is padded[starts_[p] + taps_[k]].
  std::vector<int32_t> starts_;
  std::vector<int32_t> taps_;
  Shape padded_shape_;
  Ints leading_pads_;
  int64_t groups_ = 1;
  int64_t plane_ = 1;  // Output positions in one channel of one image.
};

// Some positions of a layer's input in each of several runs, whose shapes may differ. They make the
// columns of a matrix, run after run.
class PatchSample {
 public:
  PatchSample(const Node& layer, const Shape& weight_shape)
      : layer_(layer), weight_shape_(weight_shape) {}

  void AddRun(const Shape& input_shape, int64_t count, std::mt19937& random);
  [[nodiscard]] int64_t groups() const { return layer_.Int("group", 1); }
  // `tensor` gives the input of each run or, with `rows`, something shaped like its output. What is
  // not finite counts as zero.
  [[nodiscard]] Matrix Gather(const std::function<const Tensor&(int run)>& tensor,
                              int64_t rows = 0) const;

 private:
  const Node& layer_;
  const Shape& weight_shape_;
  std::vector<std::pair<std::shared_ptr<const Patches>, std::vector<int32_t>>> runs_;
  int64_t columns_ = 0;
};

}  // namespace quantplan
