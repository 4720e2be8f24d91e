// Compensated rounding to ggml's block types, one group of inputs at a time.
//
// A scale that is chosen beforehand fits weights that compensation then moves. So each group's
// scale is chosen only when its turn comes, from the weights as they are by then.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "src/base/errors.h"
#include "src/quantize/block_search.h"
#include "src/quantize/block_types.h"
#include "src/quantize/compensation.h"

namespace quantplan {
namespace {

// The pulls from outside a panel of so many inputs come from one large matrix product.
constexpr int64_t kInputsPerPanel = 256;

void CheckBlockShapes(const Matrix& weights, const BlockType& type, const Curvature& inputs) {
  if (weights.columns % type.block_size != 0) {
    throw InputError("{} needs rows that are a multiple of {} weights, not {}", type.name,
                     type.block_size, weights.columns);
  }
  if (std::ssize(inputs.order) != weights.columns)
    throw std::logic_error("the curvature is of another layer");
  for (int64_t k = 0; k < weights.columns; ++k) {
    const int first = inputs.order[k - k % type.group_size];
    if (inputs.order[k] / type.group_size != first / type.group_size)
      throw std::logic_error("the curvature's order splits a group");
  }
}

// A weight that no float16 unit can reach is clipped at once. Compensating for its error would
// only ruin the others.
Matrix ClipToReach(Matrix weights, const BlockType& type) {
  float reach = kLargestHalf * type.scales.high;
  if (type.grid != BlockGrid::kOffset) reach *= type.levels.high;
  for (float& weight : weights.values) {
    if (!std::isfinite(weight)) throw InputError("a weight is {}", weight);
    weight = std::clamp(weight, -reach, reach);
  }
  return weights;
}

class BlockRounder {
 public:
  BlockRounder(const Matrix& weights, const BlockType& type, const Curvature& inputs)
      : type_(type),
        inputs_(inputs),
        weights_(ClipToReach(weights, type)),
        blocks_(weights.values.size() / type.block_size),
        errors_(weights.columns, weights.rows),
        values_(weights.rows, weights.columns) {}

  RoundedBlocks Round() && {
    for (size_t b = 0; b < blocks_.size(); ++b) {
      ChooseUnits(std::span(weights_.values).subspan(b * type_.block_size, type_.block_size), type_,
                  blocks_[b]);
    }
    for (int64_t end = weights_.columns; end > 0; end -= kInputsPerPanel)
      RoundPanel(std::max<int64_t>(0, end - kInputsPerPanel), end);
    RoundedBlocks rounded{.values = std::move(values_)};
    for (const BlockFields& block : blocks_) type_.pack(block, rounded.bytes);
    return rounded;
  }

 private:
  void RoundPanel(int64_t panel_begin, int64_t panel_end) {
    AddPulls(inputs_.lower, panel_begin, panel_end, weights_.columns, errors_);
    for (int64_t end = panel_end; end > panel_begin; end -= type_.group_size) {
      const int64_t begin = end - type_.group_size;
      AddPulls(inputs_.lower, begin, end, panel_end, errors_);
      CancelPulls(begin);
      for (int64_t row = 0; row < weights_.rows; ++row) RoundGroupOfRow(begin, row);
    }
  }

  // Replaces a group's pulls by the errors that would cancel them, if it needed no rounding.
  void CancelPulls(int64_t begin) {
    const MatrixView run = errors_.View().Rows(begin, type_.group_size);
    RoundRun(inputs_.lower, begin, run, [&](int64_t k, float* error) {
      const float factor = -1 / inputs_.lower(k, k);
      for (int64_t row = 0; row < run.columns; ++row) error[row] *= factor;
    });
  }

  void RoundGroupOfRow(int64_t begin, int64_t row) {
    const auto positions = std::span(inputs_.order).subspan(begin, type_.group_size);
    std::array<float, kLargestGroup> targets{};
    for (int i = 0; i < type_.group_size; ++i)
      targets[i] = weights_(row, positions[i]) - errors_(begin + i, row);

    const int64_t block_index = (row * weights_.columns + positions[0]) / type_.block_size;
    BlockFields& block = blocks_[block_index];
    RoundGroup({inputs_.lower, begin, positions, std::span(targets).first(type_.group_size)}, type_,
               block);

    const int block_start = positions[0] - positions[0] % type_.block_size;
    const int group = (positions[0] - block_start) / type_.group_size;
    for (int64_t k = begin; const int position : positions) {
      values_(row, position) = block.Value(group, position - block_start);
      errors_(k++, row) = weights_(row, position) - values_(row, position);
    }
  }

  const BlockType& type_;
  const Curvature& inputs_;
  const Matrix weights_;
  std::vector<BlockFields> blocks_;  // Row after row.
  Matrix errors_;                    // As in compensation.h.
  Matrix values_;
};

}  // namespace

RoundedBlocks RoundToBlocks(const Matrix& weights, const NumberFormat& format,
                            const Curvature& inputs) {
  CheckBlockShapes(weights, *format.block_type, inputs);
  return BlockRounder(weights, *format.block_type, inputs).Round();
}

}  // namespace quantplan
