// Before:  w:float16 -> DEQUANTIZE -> v -> CONV_2D,   w:int8 -> FULLY_CONNECTED
// After:   w:float32 -> CONV_2D,                      w:float32 -> FULLY_CONNECTED
#include <algorithm>
#include <cstring>
#include <span>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

constexpr int64_t kLargestSparseTensor = 1 << 24;

bool HasScales(const Variable& tensor) {
  return !tensor.is_float() && tensor.quantization && !tensor.quantization->scales.empty();
}

// Walks the tree of a sparse tensor. Its levels are the axes in `order`, where an axis past the
// rank runs within the blocks of one of `blocked_axes`.
class Densifier {
 public:
  explicit Densifier(const Variable& tensor)
      : tensor_(tensor), shape_(tensor.shape.begin(), tensor.shape.end()) {
    const schema::SparsityT& sparsity = *tensor.sparsity;
    Require(sparsity.levels.size() == sparsity.order.size() && sparsity.levels.size() <= 8 &&
            width_ > 0 && ElementCount(shape_) <= kLargestSparseTensor);
    for (size_t i = 0; i < sparsity.order.size(); ++i) {
      int64_t axis = sparsity.order[i];
      if (axis >= tensor.rank()) {
        Require(axis - tensor.rank() < std::ssize(sparsity.blocked_axes));
        axis = sparsity.blocked_axes[axis - tensor.rank()];
      }
      Require(axis >= 0 && axis < tensor.rank());
      const schema::LevelT& level = *sparsity.levels[i];
      levels_.push_back(
          {axis, level.size, level.compressed, ValuesOf(level.segments), ValuesOf(level.indices)});
    }
  }

  Tensor Run() && {
    dense_ = Tensor(tensor_.data.type(), shape_);
    Descend(0, 0, Ints(shape_.size()));
    return dense_;
  }

 private:
  struct Level {
    int64_t axis, size;
    bool compressed;
    Ints segments, indices;
  };

  static Ints ValuesOf(const schema::IndicesUnion& list) {
    const auto widen = [](const auto* table) {
      return Ints(table->values.begin(), table->values.end());
    };
    if (list.AsIndices32()) return widen(list.AsIndices32());
    if (list.AsIndices16()) return widen(list.AsIndices16());
    return list.AsIndices8() ? widen(list.AsIndices8()) : Ints{};
  }

  void Require(bool condition) const {
    if (!condition)
      throw InputError("the sparse tensor '{}' is damaged, or has over 2^24 elements",
                       tensor_.name);
  }

  void Descend(size_t depth, int64_t node, Ints position) {
    Require(++visits_ <= 8 * ElementCount(shape_) + 8);
    if (depth == levels_.size()) {
      int64_t flat = 0;
      for (size_t axis = 0; axis < shape_.size(); ++axis)
        flat = flat * shape_[axis] + position[axis];
      Require(node < tensor_.data.size() && flat < dense_.size());
      std::memcpy(&dense_.As<char>()[flat * width_], &tensor_.data.bytes()[node * width_], width_);
      return;
    }
    const Level& level = levels_[depth];
    Require(level.compressed ? node + 1 < std::ssize(level.segments) : node <= INT32_MAX);
    const int64_t begin = level.compressed ? level.segments[node] : node * level.size;
    const int64_t end = level.compressed ? level.segments[node + 1] : begin + level.size;
    Require(begin >= 0 && (!level.compressed || end <= std::ssize(level.indices)));
    const int64_t block_start = position[level.axis] * level.size;
    for (int64_t child = begin; child < end; ++child) {
      position[level.axis] =
          block_start + (level.compressed ? level.indices[child] : child - begin);
      Require(position[level.axis] >= 0 && position[level.axis] < shape_[level.axis]);
      Descend(depth + 1, child, position);
    }
  }

  const Variable& tensor_;
  Shape shape_;
  int width_ = BitsOf(tensor_.data.type()) / 8;
  std::vector<Level> levels_;
  Tensor dense_;
  int64_t visits_ = 0;
};

// Old converters declared a hybrid kernel's signed weights as uint8.
Tensor RealValues(const Variable& tensor, bool for_hybrid_kernel) {
  Tensor values = Unpacked(tensor.data).Cast(Type::kFloat);
  if (!HasScales(tensor)) return values;
  const schema::QuantizationT& grid = *tensor.quantization;
  const int64_t count = std::ssize(grid.scales);
  if (count > 1 &&
      (grid.axis < 0 || grid.axis >= values.rank() || values.shape()[grid.axis] != count)) {
    throw InputError("the model is damaged: the tensor '{}' has shape {} but {} scales",
                     tensor.name, ShapeText(values.shape()), count);
  }
  const int64_t run =
      count > 1 ? ElementCount(std::span(values.shape()).subspan(grid.axis + 1)) : 1;
  const bool wraps = for_hybrid_kernel && tensor.type == Element::UINT8;
  for (int64_t i = 0; float& value : values.floats()) {
    const size_t channel = i++ / run % count;
    const int64_t zero =
        grid.zero_points.empty() ? 0 : grid.zero_points[channel % grid.zero_points.size()];
    const float code = wraps && zero == 0 && value > 127 ? value - 256 : value;
    value = (code - static_cast<float>(zero)) * grid.scales[channel];
  }
  return values;
}

// A hybrid file picks rows from an integer table first, and dequantizes only those.
bool LooksUpIntegers(const Operator& op, const Subgraph& graph, const Flow& flow) {
  if (op.code != Op::GATHER || op.Input(0) == kAbsent || op.outputs.size() != 1) return false;
  const int reader = flow.SoleReader(op.outputs[0]);
  return graph.tensors[op.inputs[0]].is_constant() && reader != kAbsent &&
         graph.operators[reader].code == Op::DEQUANTIZE;
}

}  // namespace

void RefuseQuantized(const Subgraph& graph) {
  const Flow flow(graph);
  for (int t = 0; t < std::ssize(graph.tensors); ++t) {
    const Variable& tensor = graph.tensors[t];
    if (tensor.is_constant() || !HasScales(tensor) || tensor.type == Element::FLOAT16) continue;
    if (flow.writer[t] != kAbsent) {
      const Operator& writer = graph.operators[flow.writer[t]];
      if (writer.code == Op::DENSIFY || LooksUpIntegers(writer, graph, flow)) continue;
    } else if (flow.readers[t].empty()) {
      continue;
    }
    throw InputError(
        "the model is already quantized (its activation '{}' is {}): give the float one",
        tensor.name, NameOf(TypeOf(tensor.type)));
  }
}

void WidenConstants(Subgraph& graph) {
  for (Variable& tensor : graph.tensors) {
    if (!tensor.is_constant()) continue;
    if (TypeOf(tensor.type) == Type::kUndefined) {
      throw InputError("the constant '{}' has an unsupported type, {}", tensor.name,
                       schema::EnumNameElement(tensor.type));
    }
    if (tensor.sparsity) tensor.data = Densifier(tensor).Run();
    tensor.sparsity.reset();
  }
  const Flow flow(graph);
  for (Operator& op : graph.operators) {
    if (op.outputs.empty()) continue;
    const Variable& input = graph.tensors[op.inputs[0]];
    if (LooksUpIntegers(op, graph, flow)) {
      SetData(graph.tensors[op.inputs[0]], RealValues(input, false));
      op.outputs = std::exchange(graph.operators[flow.SoleReader(op.outputs[0])].outputs, {});
    } else if (op.code == Op::DEQUANTIZE || op.code == Op::DENSIFY) {
      if (!input.is_constant()) {
        throw InputError("the model computes '{}' in {}, and only its weights may be so",
                         input.name, schema::EnumNameElement(input.type));
      }
      Variable& output = graph.tensors[op.outputs[0]];
      SetData(output, RealValues(input, false));
      if (!flow.is_output[op.outputs[0]]) output.name = input.name;
    }
  }
  Prune(graph);
  for (const Operator& op : graph.operators) {
    for (const int t : op.inputs) {
      if (t == kAbsent || op.code == Op::CAST) continue;
      Variable& tensor = graph.tensors[t];
      const bool narrow =
          HasScales(tensor) || tensor.type == Element::FLOAT16 || tensor.type == Element::INT4;
      if (tensor.is_constant() && narrow) SetData(tensor, RealValues(tensor, true));
    }
  }
}

}  // namespace quantplan::tflite
