// Operators that write values to computed places, or find such places.
#include <algorithm>
#include <limits>

#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

Value Filled(Site& s, float value, const Value& shape) {
  return s.Emit("Expand", {s.Scalar(value, TypeOf(s.Result().type)), shape});
}

// 0, 1, 2, ... up to the size of an axis of `x`.
Value PositionsAlong(Site& s, const Value& x, int64_t axis) {
  const Value size = s.Emit("Gather", {s.Emit("Shape", {x}), s.Index(axis)});
  return s.Emit("Range", {s.Index(0), size, s.Index(1)});
}

void ScatterSum(Site& s) {
  s.Out(s.Emit("ScatterND", {Filled(s, 0, s.InAsInt64(2)), s.InAsInt64(0), s.In(1)},
               {{"reduction", std::string("add")}}));
}

// The inputs are places, the result's shape, one value or one for each place, and the default.
void ScatterSparse(Site& s) {
  const Value places = s.Emit("Reshape", {s.InAsInt64(0), s.List({-1, s.Size(1, 0)})});
  const Value values =
      s.Emit("Expand", {s.In(2), s.Emit("Shape", {places}, {{"end", int64_t{1}}})});
  s.Out(s.Emit("ScatterND", {s.Emit("Expand", {s.In(3), s.InAsInt64(1)}), places, values}));
}

// Reduces the rows that have the same segment number. A row with a negative number is dropped: it
// goes to a spare segment at the end.
Rule ReduceSegments(const char* reduction, float initial) {
  return [=](Site& s) {
    s.Require(s.Info(0).is_float() || std::abs(initial) <= 1, "it compares integers");
    const Value segments = s.Emit("Max", {s.InAsInt64(1), s.Index(-1)});
    Value count;
    if (s.op().code == Op::SEGMENT_SUM) {
      count = s.Emit("Add", {s.Emit("ReduceMax", {segments}), s.Index(1)});
    } else {
      count = s.Emit("Reshape", {s.InAsInt64(2), s.List({1})});
    }
    const Value row = s.Emit("Shape", {s.In(0)}, {{"start", int64_t{s.Info(1).rank()}}});
    const Value shape = s.Emit("Concat", {s.Emit("Add", {count, s.Index(1)}), row}, Along(0));
    const Value places = s.Emit("Unsqueeze", {segments, s.List({-1})});
    const Value reduced = s.Emit("ScatterND", {Filled(s, initial, shape), places, s.In(0)},
                                 {{"reduction", std::string(reduction)}});
    s.Out(s.Emit("Slice", {reduced, s.List({0}), count}));
  };
}

// The start is moved as far as it takes for the update to fit.
void UpdateSlice(Site& s) {
  const Value size = s.Emit("Shape", {s.In(1)});
  const Value room = s.Emit("Sub", {s.Emit("Shape", {s.In(0)}), size});
  const Value before = s.Emit("Min", {s.Emit("Max", {s.InAsInt64(2), s.Index(0)}), room});
  const Value amounts = s.Emit("Concat", {before, s.Emit("Sub", {room, before})}, Along(0));
  const Value inside = s.Cast(s.Emit("Pad", {Filled(s, 1, size), amounts}), Type::kBool);
  s.Out(s.Emit("Where", {inside, s.Emit("Pad", {s.In(1), amounts}), s.In(0)}));
}

Value DiagonalMask(Site& s, const Value& rows, const Value& columns) {
  return s.Emit("Equal", {s.Emit("Unsqueeze", {rows, s.List({1})}), columns});
}

void MakeDiagonal(Site& s) {
  const Value positions = PositionsAlong(s, s.In(0), -1);
  s.Out(s.Emit("Where",
               {DiagonalMask(s, positions, positions), s.Emit("Unsqueeze", {s.In(0), s.List({-1})}),
                s.Scalar(0, TypeOf(s.Result().type))}));
}

void SetDiagonal(Site& s) {
  const Value mask =
      DiagonalMask(s, PositionsAlong(s, s.In(0), -2), PositionsAlong(s, s.In(0), -1));
  // The diagonal is as long as the shorter side, and is repeated along the other.
  const int64_t longer_axis = s.Size(0, -2) <= s.Size(0, -1) ? -1 : -2;
  s.Out(s.Emit("Where", {mask, s.Emit("Unsqueeze", {s.In(1), s.List({longer_axis})}), s.In(0)}));
}

// As a gather, which has a gradient rule and takes any two axes.
void ReverseSequences(Site& s) {
  const auto options = s.op().Get<schema::ReverseSequenceT>();
  const auto lay_along = [&](const Value& list, int axis) {
    s.Require(axis >= 0 && axis < s.Info(0).rank(), "an axis is out of range");
    Ints shape(s.Info(0).rank(), 1);
    shape[axis] = -1;
    return s.Emit("Reshape", {list, s.List(shape)});
  };
  const Value times = lay_along(PositionsAlong(s, s.In(0), options.time_axis), options.time_axis);
  const Value lengths = lay_along(s.InAsInt64(1), options.batch_axis);
  const Value mirrored = s.Emit("Sub", {s.Emit("Sub", {lengths, s.Index(1)}), times});
  const Value sources = s.Emit("Where", {s.Emit("Less", {times, lengths}), mirrored, times});
  s.Out(s.Emit("GatherElements", {s.In(0), s.Emit("Expand", {sources, s.Emit("Shape", {s.In(0)})})},
               Along(options.time_axis)));
}

void FindNonZero(Site& s) { s.Out(s.Emit("Transpose", {s.Emit("NonZero", {s.In(0)})})); }

// The values in the order in which they first appear, and where each element is among them.
void FindUnique(Site& s) {
  const Value x = s.Info(0).is_float() ? s.In(0) : s.InAsInt64(0);
  const Names found = s.EmitMany("Unique", {x}, {{"sorted", int64_t{0}}}, 3);
  s.Out(s.Cast(found[0], TypeOf(s.Result().type)));
  s.Out(s.Cast(found[2], TypeOf(s.op().Get<schema::UniqueT>().index_type)), Layout::kNative, 1);
}

// The number of boundaries that each element has reached.
void FindBuckets(Site& s) {
  const std::vector<float> boundaries = s.op().Get<schema::BucketizeT>().boundaries;
  const Value x = s.Emit("Unsqueeze", {s.Cast(s.In(0), Type::kFloat), s.List({-1})});
  const Value reached = s.Emit(
      "GreaterOrEqual", {x, s.Constant(Tensor::Floats({std::ssize(boundaries)}, boundaries))});
  s.Out(s.Emit("ReduceSum", {s.Cast(reached, Type::kInt32), s.List({-1})},
               {{"keepdims", int64_t{0}}}));
}

}  // namespace

Rules IndexingRules() {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return {
      {Op::BUCKETIZE, FindBuckets},
      {Op::DYNAMIC_UPDATE_SLICE, UpdateSlice},
      {Op::MATRIX_DIAG, MakeDiagonal},
      {Op::MATRIX_SET_DIAG, SetDiagonal},
      {Op::REVERSE_SEQUENCE, ReverseSequences},
      {Op::SCATTER_ND, ScatterSum},
      {Op::SEGMENT_SUM, ReduceSegments("add", 0)},
      {Op::SPARSE_TO_DENSE, ScatterSparse},
      {Op::UNIQUE, FindUnique},
      {Op::UNSORTED_SEGMENT_MAX, ReduceSegments("max", -kLargest)},
      {Op::UNSORTED_SEGMENT_MIN, ReduceSegments("min", kLargest)},
      {Op::UNSORTED_SEGMENT_PROD, ReduceSegments("mul", 1)},
      {Op::UNSORTED_SEGMENT_SUM, ReduceSegments("add", 0)},
      {Op::WHERE, FindNonZero},
  };
}

}  // namespace quantplan::tflite::lowering
