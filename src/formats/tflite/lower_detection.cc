// Non-maximum suppression, alone and as a part of TFLite_Detection_PostProcess.
//
// ONNX's operator gives a row (sample, class, box) for each box that it keeps. TFLite's have
// results of a fixed length, and give the number of rows in use apart. The other rows are zero
// here.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <format>

#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

using enum Layout;

constexpr int64_t kClassColumn = 1;
constexpr int64_t kBoxColumn = 2;

Value SliceAxis(Site& s, const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return s.Emit("Slice", {x, s.List({begin}), s.List({end}), s.List({axis})});
}

// As a list of one number.
Value RowCount(Site& s, const Value& x) { return s.Emit("Shape", {x}, {{"end", int64_t{1}}}); }

Value ColumnOf(Site& s, const Value& rows, int64_t column) {
  return s.Emit("Gather", {rows, s.Index(column)}, Along(1));
}

// Appends zeros along an axis. `length` is a list of one number.
Value PadTo(Site& s, const Value& x, int64_t axis, const Value& length) {
  const Value present = s.Emit("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  const Value amounts = s.Emit("Concat", {s.List({0}), s.Emit("Sub", {length, present})}, Along(0));
  return s.Emit("Pad", {x, amounts, "", s.List({axis})});
}

// Makes `x > result` mean `x >= threshold`.
float JustBelow(float threshold) { return std::nextafter(threshold, -INFINITY); }

float ConstantNumber(const Site& s, size_t input) {
  const Variable& number = s.Info(input);
  s.Require(number.data.type() == Type::kFloat && number.data.size() == 1,
            std::format("'{}' must be one constant number", number.name));
  return number.data.floats()[0];
}

Value AsList(Site& s, const Value& number) { return s.Emit("Reshape", {number, s.List({1})}); }

// The boxes that are kept, best first.
struct Kept {
  Value indices;
  Value scores;
};

Kept SuppressHard(Site& s, const Value& length) {
  // This kernel also drops a box whose overlap equals the threshold.
  Value overlap = s.In(3);
  if (s.Info(3).is_constant()) overlap = s.Scalar(std::max(JustBelow(ConstantNumber(s, 3)), 0.0F));
  const Value rows = s.Emit("NonMaxSuppression", {s.Emit("Unsqueeze", {s.In(0), s.List({0})}),
                                                  s.Emit("Unsqueeze", {s.In(1), s.List({0, 1})}),
                                                  length, AsList(s, overlap), AsList(s, s.In(4))});
  const Value indices = ColumnOf(s, rows, kBoxColumn);
  if (s.op().code == Op::NON_MAX_SUPPRESSION_V4) return {indices};
  return {indices, s.Emit("Gather", {s.In(1), indices})};
}

// The intersection over union of each box with the one at `index`, a list of one number.
Value OverlapsWith(Site& s, const Value& corners, const Value& index) {
  const Value first = SliceAxis(s, corners, 1, 0, 2);
  const Value second = SliceAxis(s, corners, 1, 2, 4);
  const Value low = s.Emit("Min", {first, second});
  const Value high = s.Emit("Max", {first, second});
  const auto area = [&](const Value& from, const Value& to) {
    const Value sides = s.Emit("Relu", {s.Emit("Sub", {to, from})});
    return s.Emit("ReduceProd", {sides, s.List({1})}, {{"keepdims", int64_t{0}}});
  };
  const auto with_chosen = [&](const char* op, const Value& x) {
    return s.Emit(op, {x, s.Emit("Gather", {x, index})});
  };
  const Value shared = area(with_chosen("Max", low), with_chosen("Min", high));
  const Value covered = s.Emit("Sub", {with_chosen("Add", area(low, high)), shared});
  return s.Emit("Div", {shared, s.Emit("Max", {covered, s.Scalar(FLT_MIN)})});
}

// ONNX has no such operator, so this is a loop. Each round keeps the best box, and multiplies the
// others' scores by exp(-overlap^2 / (2 sigma)) (Bodla et al. 2017).
Kept SuppressSoftly(Site& s, const Value& length, float sigma) {
  const Value corners = s.Captured(0);
  const Value most_overlap = s.Captured(3);
  const Value least_score = s.Captured(4);
  const Value initial_scores = s.In(1);
  const Value goes_on = s.Argument();
  const Value scores = s.Argument();
  const std::vector<Port> arguments = {{s.Argument(), Type::kInt64, Shape{}},
                                       {goes_on, Type::kBool, Shape{}},
                                       {scores, Type::kFloat}};
  const Model round = s.Body(arguments, [&] {
    const Value best = s.Emit("ArgMax", {scores});
    const Value overlaps = OverlapsWith(s, corners, best);
    const Value squares = s.Emit("Mul", {overlaps, overlaps});
    const Value decay = s.Emit("Exp", {s.Emit("Mul", {squares, s.Scalar(-0.5F / sigma)})});
    const Value stays = s.Emit("And", {s.Emit("Less", {overlaps, most_overlap}),
                                       s.Emit("Greater", {scores, least_score})});
    const Value dropped = s.Constant(Tensor::Scalar(-INFINITY).Reshaped({1}));
    const Value decayed = s.Emit("Where", {stays, s.Emit("Mul", {scores, decay}), dropped});
    return std::vector<Port>{{s.Emit("Identity", {goes_on}), Type::kBool, Shape{}},
                             {s.Emit("ScatterElements", {decayed, best, dropped}), Type::kFloat},
                             {best, Type::kInt64},
                             {s.Emit("Gather", {scores, best}), Type::kFloat}};
  });
  const Names rounds = s.EmitWithBodies("Loop", {s.Emit("Squeeze", {length}), "", initial_scores},
                                        {{"body", round}}, 3);
  const Value counts =
      s.Emit("Reshape", {s.Emit("Greater", {rounds[2], least_score}), s.List({-1})});
  return {s.Emit("Compress", {rounds[1], counts}), s.Emit("Compress", {rounds[2], counts})};
}

// The inputs are boxes, scores, the results' length, and the thresholds of overlap and of score.
// V5 adds the sigma of soft suppression, and also gives the scores of the boxes that it keeps.
void SuppressBoxes(Site& s) {
  const bool is_v5 = s.op().code == Op::NON_MAX_SUPPRESSION_V5;
  const float sigma = is_v5 ? ConstantNumber(s, 5) : 0;
  const Value length = AsList(s, s.InAsInt64(2));
  const Kept kept = sigma > 0 ? SuppressSoftly(s, length, sigma) : SuppressHard(s, length);
  size_t output = 0;
  s.Out(s.Cast(PadTo(s, kept.indices, 0, length), Type::kInt32), kNative, output++);
  if (is_v5) s.Out(PadTo(s, kept.scores, 0, length), kNative, output++);
  s.Out(s.Cast(s.Emit("Squeeze", {RowCount(s, kept.indices)}), Type::kInt32), kNative, output);
}

// An anchor is (y, x, height, width), and a box's offsets are relative to it:
//
//   centre = anchor's centre + offset * anchor's size,   size = anchor's size * exp(offset).
//
// The result has the corners (top, left, bottom, right). Offsets past the fourth are of keypoints.
Value DecodeBoxes(Site& s, const DetectionOptions& options) {
  const Value scales = s.Constant(Tensor::Floats({4}, options.scales));
  const Value offsets = s.Emit("Div", {SliceAxis(s, s.In(0), -1, 0, 4), scales});
  const Value anchor_centre = SliceAxis(s, s.In(2), -1, 0, 2);
  const Value anchor_size = SliceAxis(s, s.In(2), -1, 2, 4);
  const Value shift = s.Emit("Mul", {SliceAxis(s, offsets, -1, 0, 2), anchor_size});
  const Value centre = s.Emit("Add", {shift, anchor_centre});
  const Value growth = s.Emit("Exp", {SliceAxis(s, offsets, -1, 2, 4)});
  const Value half = s.Emit("Mul", {s.Emit("Mul", {growth, anchor_size}), s.Scalar(0.5)});
  const Value top_left = s.EmitAs("top_left", "Sub", {centre, half});
  const Value bottom_right = s.EmitAs("bottom_right", "Add", {centre, half});
  return s.EmitAs("corners", "Concat", {top_left, bottom_right}, Along(-1));
}

// `scores` is [1, classes, boxes].
Value Suppress(Site& s, const Value& corners, const Value& scores, int64_t most_per_class,
               const DetectionOptions& options) {
  const auto as_list = [&](float number) {
    return s.Constant(Tensor::Scalar(number).Reshaped({1}));
  };
  return s.Emit("NonMaxSuppression",
                {corners, scores, s.List({most_per_class}), as_list(options.iou_threshold),
                 as_list(JustBelow(options.score_threshold))});
}

// The rows that are in use, best first.
struct Detections {
  Value corners;  // [1, rows, 4]
  Value classes;  // [rows]
  Value scores;   // [rows]
  Value count;    // [1]
};

// Suppresses within each class, and keeps the best boxes of all classes together.
Detections DetectByClass(Site& s, const Value& corners, const Value& scores,
                         const DetectionOptions& options) {
  const Value candidates = Suppress(s, corners, scores, options.detections_per_class, options);
  const Value count = s.Emit("Min", {RowCount(s, candidates), s.List({options.max_detections})});
  const Names best = s.EmitMany("TopK", {s.Emit("GatherND", {scores, candidates}), count}, {}, 2);
  const Value kept = s.Emit("Gather", {candidates, best[1]});
  return {.corners = s.Emit("Gather", {corners, ColumnOf(s, kept, kBoxColumn)}, Along(1)),
          .classes = ColumnOf(s, kept, kClassColumn),
          .scores = best[0],
          .count = count};
}

// Suppresses by each box's best score. A box that is kept has a row for each of its best classes.
Detections DetectByBestScore(Site& s, const Value& corners, const Value& scores,
                             const DetectionOptions& options) {
  const Value best_scores = s.EmitAs("best_scores", "ReduceMax", {scores, s.List({1})});
  const Value kept = Suppress(s, corners, best_scores, options.max_detections, options);
  const Value boxes = ColumnOf(s, kept, kBoxColumn);
  const int64_t listed = std::min(options.classes_per_detection, options.classes);
  const Names best = s.EmitMany(
      "TopK", {s.Emit("Gather", {scores, boxes}, Along(2)), s.List({listed})}, Along(1), 2);
  // From [1, listed, boxes] to a list that runs over the boxes first.
  const auto as_rows = [&](const Value& x) {
    const Value padded = PadTo(s, x, 1, s.List({options.classes_per_detection}));
    return s.Emit("Reshape", {s.Emit("Transpose", {padded}), s.List({-1})});
  };
  const Value kept_corners = s.Emit("Gather", {corners, boxes}, Along(1));
  const Value repeated = s.Emit("Tile", {kept_corners, s.List({1, 1, listed})});
  const Value padded = PadTo(s, repeated, 2, s.List({4 * options.classes_per_detection}));
  return {.corners = s.Emit("Reshape", {padded, s.List({1, -1, 4})}),
          .classes = as_rows(best[1]),
          .scores = as_rows(best[0]),
          .count = RowCount(s, kept)};
}

void PostProcessDetections(Site& s) {
  const DetectionOptions options = DetectionOptionsOf(s.op());
  const Value corners = DecodeBoxes(s, options);
  const Value without_background = SliceAxis(s, s.In(1), -1, -options.classes, INT32_MAX);
  const Value scores =
      s.EmitAs("scores", "Transpose", {without_background}, {{"perm", Ints{0, 2, 1}}});
  const auto detect = options.is_regular ? DetectByClass : DetectByBestScore;
  const Detections found = detect(s, corners, scores, options);

  const Value rows = s.List({options.max_detections * options.classes_per_detection});
  const auto as_output = [&](const Value& list) {
    return s.Emit("Unsqueeze", {PadTo(s, list, 0, rows), s.List({0})});
  };
  s.Out(PadTo(s, found.corners, 1, rows));
  s.Out(as_output(s.Cast(found.classes, Type::kFloat)), kNative, 1);
  s.Out(as_output(found.scores), kNative, 2);
  s.Out(s.Cast(found.count, Type::kFloat), kNative, 3);
}

}  // namespace

Rules DetectionRules() {
  return {
      {Op::CUSTOM, PostProcessDetections},  // No other custom operator is lowered.
      {Op::NON_MAX_SUPPRESSION_V4, SuppressBoxes},
      {Op::NON_MAX_SUPPRESSION_V5, SuppressBoxes},
  };
}

}  // namespace quantplan::tflite::lowering
