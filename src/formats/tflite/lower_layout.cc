// Operators that move, select or make values.
#include <algorithm>
#include <numeric>

#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

using enum Layout;

void Reshape(Site& s) {
  // Old files give the shape as an option, where {0} means a scalar.
  std::vector<int> option = s.op().Get<schema::ReshapeT>().shape;
  std::erase(option, 0);
  const bool given = s.Has(1) && s.Info(1).rank() == 1;
  Value shape = given ? s.InAsInt64(1) : s.List({option.begin(), option.end()});
  if (s.Info(0).type == Element::COMPLEX64)
    shape = s.Emit("Concat", {shape, s.List({2})}, Along(0));
  s.Out(s.Emit("Reshape", {s.In(0), shape}));
}

void Squeeze(Site& s) {
  Ints axes;
  for (const int axis : s.op().Get<schema::SqueezeT>().axes)
    axes.push_back(axis < 0 ? axis + s.Info(0).rank() : axis);
  s.Out(s.Emit("Squeeze", axes.empty() ? Names{s.In(0)} : Names{s.In(0), s.List(axes)}));
}

void Transpose(Site& s) {
  Ints order = s.Numbers(1);
  const Layout layout = s.LayoutOf(0);
  for (int64_t& axis : order) axis = s.Axis(axis < 0 ? axis + std::ssize(order) : axis, layout);
  s.Out(s.Emit("Transpose", {s.In(0, layout)}, {{"perm", order}}));
}

void Concatenate(Site& s) {
  const auto options = s.op().Get<schema::ConcatT>();
  // The branches of an output are measured apart, which a transpose after it would prevent.
  const Layout layout = s.WritesOutput() ? s.OutputLayout() : s.CommonLayout(s.op().inputs.size());
  Names parts;
  for (size_t i = 0; i < s.op().inputs.size(); ++i) parts.push_back(s.In(i, layout));
  s.Out(s.Activate(s.Emit("Concat", parts, Along(s.Axis(options.axis, layout))), options.fused),
        layout);
}

void Stack(Site& s) {
  const int64_t axis = s.op().Get<schema::StackT>().axis;
  Names parts;
  for (size_t i = 0; i < s.op().inputs.size(); ++i)
    parts.push_back(s.Emit("Unsqueeze", {s.In(i), s.List({axis})}));
  s.Out(s.Emit("Concat", parts, Along(axis)));
}

void Unstack(Site& s) {
  const int64_t axis = s.op().Get<schema::UnstackT>().axis;
  const int64_t count = std::ssize(s.op().outputs);
  const Names parts =
      s.EmitMany("Split", {s.In(0)}, {{"axis", axis}, {"num_outputs", count}}, count);
  for (size_t i = 0; i < parts.size(); ++i)
    s.Out(s.Emit("Squeeze", {parts[i], s.List({axis})}), kNative, i);
}

void Split(Site& s) {
  const bool even = s.op().code == Op::SPLIT;
  const size_t data = even ? 1 : 0;
  const int64_t axis = s.Number(even ? 0 : 2);
  const Layout layout = s.LayoutOf(data);
  Names inputs = {s.In(data, layout)};
  Attributes attributes = Along(s.Axis(axis, layout));
  if (even) {
    attributes["num_outputs"] = std::ssize(s.op().outputs);
  } else {
    Ints sizes = s.Numbers(1);
    if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end())
      *rest += s.Size(data, static_cast<int>(axis)) - std::reduce(sizes.begin(), sizes.end());
    inputs.push_back(s.List(sizes));
  }
  const Names parts = s.EmitMany("Split", inputs, attributes, s.op().outputs.size());
  for (size_t i = 0; i < parts.size(); ++i) s.Out(parts[i], layout, i);
}

// The native axes in order, or nothing if they are where they always are.
Value AxesIn(Site& s, Layout layout) { return layout == kNative ? "" : s.List({0, 2, 3, 1}); }

void Slice(Site& s) {
  const Layout layout = s.LayoutOf(0);
  const Value begin = s.InAsInt64(1);
  const Value size = s.InAsInt64(2);
  const Value end = s.Emit("Where", {s.Emit("Less", {size, s.Index(0)}), s.Index(INT32_MAX),
                                     s.Emit("Add", {begin, size})});
  s.Out(s.Emit("Slice", {s.In(0, layout), begin, end, AxesIn(s, layout)}), layout);
}

// Takes the entries one at a time, as each may add, drop or skip axes.
void StridedSlice(Site& s) {
  const auto options = s.op().Get<schema::StridedSliceT>();
  const Ints strides = s.Numbers(3);
  s.Require(strides.size() <= 16 && !options.end_is_length, "this form of it is not covered");
  const Layout layout =
      options.ellipsis || options.new_axis || options.shrink ? kNative : s.LayoutOf(0);
  Value x = s.In(0, layout);
  for (int64_t i = 0, axis = 0; i < std::ssize(strides); ++i) {
    const auto set = [&](int mask, int64_t entry) { return (mask >> entry & 1) != 0; };
    const auto bound = [&](size_t input) {
      if (!s.Info(input).is_constant()) return s.Emit("Gather", {s.InAsInt64(input), s.List({i})});
      s.Require(s.Numbers(input).size() == strides.size(), "its bounds differ in length");
      return s.List({s.Numbers(input)[i]});
    };
    const bool forwards = strides[i] > 0;
    if (set(options.ellipsis, i)) {
      axis += s.Info(0).rank() + 1;
      for (int64_t j = 0; j < std::ssize(strides); ++j) axis -= j == i || !set(options.new_axis, j);
    } else if (set(options.new_axis, i)) {
      x = s.Emit("Unsqueeze", {x, s.List({axis++})});
    } else if (set(options.shrink, i)) {
      const Value index = set(options.no_begin, i) ? s.Index(0) : s.Emit("Squeeze", {bound(1)});
      x = s.Emit("Gather", {x, index}, Along(axis));
    } else if (set(options.no_begin, i) && set(options.no_end, i) && strides[i] == 1) {
      ++axis;
    } else {
      const Value begin = set(options.no_begin, i) ? s.List({forwards ? 0 : -1}) : bound(1);
      const Value end =
          set(options.no_end, i) ? s.List({forwards ? INT32_MAX : INT32_MIN}) : bound(2);
      x = s.Emit("Slice", {x, begin, end, s.List({s.Axis(axis++, layout)}), s.List({strides[i]})});
    }
  }
  s.Out(x, layout);
}

// TFLite has the two amounts of each axis together, and ONNX all the leading ones first.
Value PadAmounts(Site& s, size_t input, const Ints& order) {
  if (!s.Info(input).is_constant())
    return s.Emit("Reshape", {s.Emit("Transpose", {s.InAsInt64(input)}), s.List({-1})});
  const Ints pairs = s.Numbers(input);
  s.Require(order.empty() || pairs.size() == 2 * order.size(), "its amounts do not fit its input");
  Ints amounts;
  for (const size_t side : {0, 1}) {
    for (size_t i = 0; i < pairs.size() / 2; ++i)
      amounts.push_back(pairs[2 * (order.empty() ? i : order[i]) + side]);
  }
  return s.List(amounts);
}

void Pad(Site& s) {
  const Layout layout = s.Info(1).is_constant() ? s.LayoutOf(0) : kNative;
  const Value x = s.In(0, layout);
  const Value amounts = PadAmounts(s, 1, layout == kNative ? Ints{} : kChannelsFirstOrder);
  if (!s.Has(2)) return s.Out(s.Emit("Pad", {x, amounts}), layout);
  // As a product, the value of the padding has a gradient.
  const Value ones = s.Emit("Expand", {s.Scalar(1, TypeOf(s.Info(0).type)), s.Emit("Shape", {x})});
  const Value inside = s.Cast(s.Emit("Pad", {ones, amounts}), Type::kBool);
  s.Out(s.Emit("Where", {inside, s.Emit("Pad", {x, amounts}), s.In(2)}), layout);
}

void MirrorPad(Site& s) {
  const Layout layout = s.LayoutOf(0);
  const Ints pairs = s.Numbers(1);
  // A symmetric mirror repeats the element at the edge.
  const int64_t skip = s.op().Get<schema::MirrorPadT>().symmetric ? 0 : 1;
  Value x = s.In(0, layout);
  for (int64_t i = 0; 2 * i + 1 < std::ssize(pairs); ++i) {
    const int64_t axis = s.Axis(i, layout);
    const auto mirrored = [&](int64_t begin, int64_t end) {
      return s.Emit("Slice", {x, s.List({begin}), s.List({end}), s.List({axis}), s.List({-1})});
    };
    Names parts = {x};
    if (pairs[2 * i] > 0)
      parts.insert(parts.begin(), mirrored(pairs[2 * i] - 1 + skip, skip ? 0 : INT32_MIN));
    if (pairs[2 * i + 1] > 0) parts.push_back(mirrored(-1 - skip, -1 - skip - pairs[2 * i + 1]));
    if (parts.size() > 1) x = s.Emit("Concat", parts, Along(axis));
  }
  s.Out(x, layout);
}

Value Table(Site& s, size_t input) {
  const Variable& table = s.Info(input);
  return table.is_constant() && table.is_float() && table.rank() == 2 ? s.Parameter(input, {0, 1})
                                                                      : s.In(input);
}

// Each sample has indices of its own. GatherND does that for the axis right after the batch's, so
// the axes in between are moved behind it, and moved back in the result.
void GatherBySample(Site& s, int64_t axis, int64_t batch_axes) {
  const int rank = s.Info(0).rank();
  if (axis < 0) axis += rank;
  if (batch_axes < 0) batch_axes += s.Info(1).rank();
  const int64_t index_axes = s.Info(1).rank() - batch_axes;
  s.Require(batch_axes >= 0 && batch_axes <= axis && axis < rank && index_axes >= 0,
            "an axis is out of range");
  // Swaps the `first` axes after the batch's with the `second` that follow them.
  const auto swapped = [&](const Value& x, int64_t axes, int64_t first, int64_t second) {
    if (first == 0 || second == 0) return x;
    Ints order(axes);
    std::iota(order.begin(), order.end(), 0);
    const auto start = order.begin() + batch_axes;
    std::rotate(start, start + first, start + first + second);
    return s.Emit("Transpose", {x}, {{"perm", order}});
  };
  const int64_t between = axis - batch_axes;
  const Value places = s.Emit("Unsqueeze", {s.InAsInt64(1), s.List({-1})});
  const Value gathered = s.Emit("GatherND", {swapped(s.In(0), rank, between, 1), places},
                                {{"batch_dims", batch_axes}});
  s.Out(swapped(gathered, rank - 1 + index_axes, index_axes, between));
}

void Gather(Site& s) {
  const auto options = s.op().Get<schema::GatherT>();
  if (options.batch_axes != 0) return GatherBySample(s, options.axis, options.batch_axes);
  s.Out(s.Emit("Gather", {Table(s, 0), s.InAsInt64(1)}, Along(options.axis)));
}

void Reverse(Site& s) {
  const Ints axes = s.Numbers(1);
  const Value back = s.List(Ints(axes.size(), -1));
  s.Out(s.Emit("Slice", {s.In(0), back, s.List(Ints(axes.size(), INT32_MIN)), s.List(axes), back}));
}

template <typename Options>
Rule MoveBlocks(const char* op) {
  return [=](Site& s) {
    const int64_t block = s.op().Get<Options>().block;
    s.Require(block > 0, "its block size is not positive");
    s.Out(s.Emit(op, {s.In(0, kChannelsFirst)}, {{"blocksize", block}}), kChannelsFirst);
  };
}

// The batch of the blocked tensor runs over the position within a block, and then the samples.
void MoveBatches(Site& s) {
  const Ints blocks = s.Numbers(1);
  const Ints margins = s.Numbers(2);
  const int count = static_cast<int>(blocks.size());
  s.Require((count == 1 || count == 2) && std::ranges::min(blocks) > 0 &&
                std::ssize(margins) == 2 * count,
            "its blocks are out of range");
  const bool to_batch = s.op().code == Op::SPACE_TO_BATCH_ND;
  Ints spread = {-1}, whole = {-1}, small = {-1}, batched = blocks, axes, begins, ends;
  batched.push_back(-1);
  for (int i = 0; i < count; ++i) {
    const int64_t size = s.Size(0, i + 1);
    const int64_t tiles =
        to_batch ? (size + margins[2 * i] + margins[2 * i + 1]) / blocks[i] : size;
    spread.insert(spread.end(), {tiles, blocks[i]});
    whole.push_back(tiles * blocks[i]), small.push_back(tiles), batched.push_back(tiles);
    axes.push_back(i + 1), begins.push_back(margins[2 * i]),
        ends.push_back(whole.back() - margins[2 * i + 1]);
  }
  for (Ints* shape : {&spread, &whole, &small, &batched}) shape->push_back(s.Size(0, -1));
  const auto move = [&](const Value& x, const Ints& from, const Ints& order, const Ints& to) {
    const Value moved =
        s.Emit("Transpose", {s.Emit("Reshape", {x, s.List(from)})}, {{"perm", order}});
    return s.Emit("Reshape", {moved, s.List(to)});
  };
  if (to_batch) {
    const Value padded = s.Emit("Pad", {s.In(0), PadAmounts(s, 2, {}), "", s.List(axes)});
    return s.Out(
        move(padded, spread, count == 1 ? Ints{2, 0, 1, 3} : Ints{2, 4, 0, 1, 3, 5}, small));
  }
  const Value uncut =
      move(s.In(0), batched, count == 1 ? Ints{1, 2, 0, 3} : Ints{2, 3, 0, 4, 1, 5}, whole);
  s.Out(s.Emit("Slice", {uncut, s.List(begins), s.List(ends), s.List(axes)}));
}

void ShapeOf(Site& s) {
  const Layout layout = s.LayoutOf(0);
  Value shape = s.Emit("Shape", {s.In(0, layout)});
  if (layout == kChannelsFirst) shape = s.Emit("Gather", {shape, AxesIn(s, layout)});
  s.Out(s.Cast(shape, TypeOf(s.Result().type)));
}

void RankOf(Site& s) {
  s.Out(s.Cast(s.Emit("Size", {s.Emit("Shape", {s.In(0, s.LayoutOf(0))})}), Type::kInt32));
}

void BroadcastShapes(Site& s) {
  const Value first = s.Emit("Expand", {s.Scalar(0), s.InAsInt64(0)});
  const Value both = s.Emit("Expand", {first, s.InAsInt64(1)});
  s.Out(s.Cast(s.Emit("Shape", {both}), TypeOf(s.Result().type)));
}

void OneHot(Site& s) {
  const Value values = s.Constant(Tensor::Floats({2}, std::vector<float>{0, 1}));
  const Value hot = s.Emit("OneHot", {s.InAsInt64(0), s.Index(s.Number(1)), values},
                           Along(s.op().Get<schema::OneHotT>().axis));
  s.Out(s.Emit("Where", {s.Cast(hot, Type::kBool), s.In(2), s.In(3)}));
}

// Its input is the result's shape. The numbers have LiteRT's distribution, but are not LiteRT's.
Rule Draw(const char* op) {
  return [=](Site& s) { s.Out(s.Emit(op, {s.Emit("Expand", {s.Scalar(0), s.InAsInt64(0)})})); };
}

// For an operator whose second input is a list of sizes or indices.
Rule WithIndices(const char* op) {
  return [=](Site& s) { s.Out(s.Emit(op, {s.In(0), s.InAsInt64(1)})); };
}

}  // namespace

Rules LayoutRules() {
  return {
      {Op::BATCH_TO_SPACE_ND, MoveBatches},
      {Op::BROADCAST_ARGS, BroadcastShapes},
      {Op::BROADCAST_TO, WithIndices("Expand")},
      {Op::CONCATENATION, Concatenate},
      {Op::DEPTH_TO_SPACE, MoveBlocks<schema::DepthToSpaceT>("DepthToSpace")},
      {Op::EMBEDDING_LOOKUP,
       [](Site& s) { s.Out(s.Emit("Gather", {Table(s, 1), s.InAsInt64(0)})); }},
      {Op::EXPAND_DIMS,
       [](Site& s) { s.Out(s.Emit("Unsqueeze", {s.In(0), s.List({s.Number(1)})})); }},
      {Op::FILL, [](Site& s) { s.Out(s.Emit("Expand", {s.In(1), s.InAsInt64(0)})); }},
      {Op::GATHER, Gather},
      {Op::GATHER_ND, WithIndices("GatherND")},
      {Op::MIRROR_PAD, MirrorPad},
      {Op::ONE_HOT, OneHot},
      {Op::PACK, Stack},
      {Op::PAD, Pad},
      {Op::PADV2, Pad},
      {Op::RANDOM_STANDARD_NORMAL, Draw("RandomNormalLike")},
      {Op::RANDOM_UNIFORM, Draw("RandomUniformLike")},
      {Op::RANGE, [](Site& s) { s.Out(s.Emit("Range", {s.In(0), s.In(1), s.In(2)})); }},
      {Op::RANK, RankOf},
      {Op::RESHAPE, Reshape},
      {Op::REVERSE_V2, Reverse},
      {Op::SHAPE, ShapeOf},
      {Op::SLICE, Slice},
      {Op::SPACE_TO_BATCH_ND, MoveBatches},
      {Op::SPACE_TO_DEPTH, MoveBlocks<schema::SpaceToDepthT>("SpaceToDepth")},
      {Op::SPLIT, Split},
      {Op::SPLIT_V, Split},
      {Op::SQUEEZE, Squeeze},
      {Op::STRIDED_SLICE, StridedSlice},
      {Op::TILE, WithIndices("Tile")},
      {Op::TRANSPOSE, Transpose},
      {Op::UNPACK, Unstack},
  };
}

}  // namespace quantplan::tflite::lowering
