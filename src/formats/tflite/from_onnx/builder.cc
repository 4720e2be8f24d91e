// Adds tensors and operators, within the limits of TFLite Micro's kernels.
#include "src/formats/tflite/from_onnx/builder.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "src/formats/tflite/from_onnx/layout.h"

namespace quantplan::tflite::from_onnx {
namespace {

// TFLite Micro's limits.
constexpr int kMostTransposedAxes = 5;
constexpr int kMostJoined = 10;

struct Transposition {
  Shape shape;
  Ints order;
};

// The same move with the fewest axes: those of size 1 go, and neighbours that stay together merge.
// A batch that stays first is kept, so that the move suits any size of it.
Transposition Collapse(const Shape& shape, const Ints& order) {
  const auto is_kept = [&](int64_t axis) {
    return shape[axis] > 1 || (axis == 0 && order[0] == 0);
  };
  Ints starts;  // The first axis of each run, in the result's order.
  std::map<int64_t, int64_t> sizes;
  int64_t follower = -1;
  for (const int64_t axis : order) {
    if (!is_kept(axis)) continue;
    if (axis != follower) starts.push_back(axis);
    sizes.try_emplace(starts.back(), 1).first->second *= shape[axis];
    follower = axis + 1;
    while (follower < std::ssize(shape) && !is_kept(follower)) ++follower;
  }
  Transposition collapsed;
  for (const auto& [start, size] : sizes) collapsed.shape.push_back(size);
  for (const int64_t start : starts)
    collapsed.order.push_back(std::distance(sizes.begin(), sizes.find(start)));
  return collapsed;
}

}  // namespace

int Builder::Floats(const Tensor& data) {
  return AddConstant(graph_, fresh_("added_constant"), data);
}

int Builder::Integers(const Ints& values, const Shape& shape) {
  const Tensor data = Int32s({values.begin(), values.end()}).Reshaped(shape);
  return AddConstant(graph_, fresh_("added_indices"), data);
}

int Builder::Parameter(const std::string& name, const Tensor& data) {
  std::vector<int>& forms = parameters_[name];
  for (const int form : forms) {
    const Tensor& known = graph_.tensors[form].data;
    if (known.shape() == data.shape() && known.bytes() == data.bytes()) return form;
  }
  return forms.emplace_back(AddConstant(graph_, forms.empty() ? name : fresh_(name), data));
}

int Builder::AddTensor(const Shape& shape, Element type) {
  Variable& tensor = graph_.tensors.emplace_back();
  // A name like its node's would be caught by a pin such as conv*=4, which means weights.
  tensor.name = fresh_("added_tensor");
  tensor.shape.assign(shape.begin(), shape.end());
  tensor.type = type;
  tensor.has_rank = true;
  return static_cast<int>(graph_.tensors.size()) - 1;
}

int Builder::Emit(Op code, std::vector<int> inputs, const Shape& shape, Element type) {
  const int result = AddTensor(shape, type);
  graph_.operators.push_back(MakeOperator(code, std::move(inputs), result));
  return result;
}

int Builder::Binary(Op code, int a, int b) {
  Shape shape = Sizes(a);
  Shape other = Sizes(b);
  if (shape.size() < other.size()) std::swap(shape, other);
  std::transform(other.rbegin(), other.rend(), shape.rbegin(), shape.rbegin(), std::ranges::max);
  const int result = Emit(code, {a, b}, shape);
  if (code == Op::DIV) last().Edit<schema::DivT>();
  return result;
}

int Builder::Origin(int tensor) const {
  const auto origin = origins_.find(tensor);
  return origin == origins_.end() ? tensor : origin->second;
}

int Builder::Copy(int x, const Shape& shape) {
  Ints sizes = shape;
  if (open_batch_ && !sizes.empty()) sizes[0] = -1;
  return Emit(Op::RESHAPE, {x, Integers(sizes)}, shape, graph_.tensors[x].type);
}

int Builder::Reshape(int x, const Shape& shape) {
  x = Origin(x);
  if (Sizes(x) == shape) return x;
  const auto [entry, is_new] = reshaped_.try_emplace({x, shape});
  if (is_new) {
    entry->second = Copy(x, shape);
    origins_[entry->second] = x;
  }
  return entry->second;
}

int Builder::EmitTranspose(int x, const Shape& shape, const Ints& order) {
  x = Reshape(x, shape);
  const auto [entry, is_new] = transposed_.try_emplace({x, order});
  if (is_new) {
    entry->second =
        Emit(Op::TRANSPOSE, {x, Integers(order)}, ShapeIn(order, shape), graph_.tensors[x].type);
  }
  return entry->second;
}

int Builder::Transpose(int x, const Shape& shape, const Ints& order) {
  if (SameMemory(SourceLayout(std::ssize(shape)), order, shape)) return x;
  if (shape.size() <= 4 && Sizes(x) == shape) return EmitTranspose(x, shape, order);
  const Transposition move = Collapse(shape, order);
  if (std::ssize(move.order) <= kMostTransposedAxes)
    return EmitTranspose(x, move.shape, move.order);

  // Too many axes: one step brings the first misplaced one to its place, which leaves fewer to
  // move.
  Ints step = SourceLayout(std::ssize(move.order));
  const int64_t place = std::ranges::mismatch(move.order, step).in1 - move.order.begin();
  std::rotate(step.begin() + place, step.begin() + move.order[place],
              step.begin() + move.order[place] + 1);
  x = Transpose(x, move.shape, step);
  return Transpose(x, ShapeIn(step, move.shape), ShapeIn(move.order, Inverse(step)));
}

int Builder::Slice(int x, const Ints& begin, const Shape& shape) {
  const Shape whole = Sizes(x);
  if (shape == whole) return x;
  Ints sizes = shape;
  if (open_batch_ && sizes[0] == whole[0]) sizes[0] = -1;
  return Emit(Op::SLICE, {x, Integers(begin), Integers(sizes)}, shape);
}

int Builder::Concatenate(std::vector<int> parts, int64_t axis) {
  while (parts.size() > 1) {
    std::vector<int> joined;
    for (size_t first = 0; first < parts.size(); first += kMostJoined) {
      const auto group =
          std::span(parts).subspan(first, std::min<size_t>(kMostJoined, parts.size() - first));
      if (group.size() == 1) {
        joined.push_back(group[0]);
        continue;
      }
      Shape shape = Sizes(group[0]);
      for (const int part : group.subspan(1)) shape[axis] += Sizes(part)[axis];
      joined.push_back(Emit(Op::CONCATENATION, {group.begin(), group.end()}, shape));
      last().Edit<schema::ConcatT>().axis = static_cast<int>(axis);
    }
    parts = std::move(joined);
  }
  return parts[0];
}

int Builder::Pad(Op code, int x, const Ints& before, const Ints& after) {
  Shape shape = Sizes(x);
  Ints amounts;
  for (size_t i = 0; i < shape.size(); ++i) {
    amounts.insert(amounts.end(), {before[i], after[i]});
    shape[i] += before[i] + after[i];
  }
  if (shape == Sizes(x)) return x;
  const int result = Emit(code, {x, Integers(amounts, {std::ssize(shape), 2})}, shape);
  if (code == Op::MIRROR_PAD) last().Edit<schema::MirrorPadT>();
  return result;
}

int Builder::Replicate(int x, const Ints& before, const Ints& after) {
  for (int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const auto edge = [&](int64_t index) {
      Ints begin(before.size());
      begin[axis] = index;
      Shape shape = Sizes(x);
      shape[axis] = 1;
      return Slice(x, begin, shape);
    };
    std::vector<int> parts = {x};
    if (before[axis] > 0) parts.insert(parts.begin(), before[axis], edge(0));
    if (after[axis] > 0) parts.insert(parts.end(), after[axis], edge(Sizes(x)[axis] - 1));
    x = Concatenate(parts, axis);
  }
  return x;
}

}  // namespace quantplan::tflite::from_onnx
