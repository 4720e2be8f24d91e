#include "src/formats/tflite/detection.h"

#include <algorithm>

#include <flatbuffers/flexbuffers.h>

#include "src/base/errors.h"
#include "src/formats/tflite/kernels.h"

namespace quantplan::tflite {
namespace {

constexpr int64_t kUsualDetectionsPerClass = 100;  // The kernels' default.
// Far above any real detector's, so that a damaged count cannot ask for gigabytes.
constexpr int64_t kLargestDetectionCount = 1 << 16;

}  // namespace

DetectionOptions DetectionOptionsOf(const Operator& op) {
  const std::vector<uint8_t>& bytes = op.custom_options;
  if (bytes.empty() || !flexbuffers::VerifyBuffer(bytes.data(), bytes.size()))
    throw InputError("the options of {} are missing or damaged", op.Name());
  const flexbuffers::Map fields = flexbuffers::GetRoot(bytes).AsMap();
  const auto count = [&](const char* name) {
    const int64_t value = fields[name].AsInt64();
    if (value < 1 || value > kLargestDetectionCount) {
      throw InputError("the {} of {} is {}, and must be from 1 to {}", name, op.Name(), value,
                       kLargestDetectionCount);
    }
    return value;
  };
  const auto positive = [&](const char* name) {
    const float value = fields[name].AsFloat();
    if (value > 0) return value;
    throw InputError("the {} of {} is {}, and must be positive", name, op.Name(), value);
  };

  DetectionOptions options{.classes = count("num_classes"),
                           .max_detections = count("max_detections"),
                           .score_threshold = fields["nms_score_threshold"].AsFloat(),
                           .iou_threshold = positive("nms_iou_threshold"),
                           .scales = {positive("y_scale"), positive("x_scale"), positive("h_scale"),
                                      positive("w_scale")},
                           .is_regular = fields["use_regular_nms"].AsBool(),
                           .detections_per_class = kUsualDetectionsPerClass,
                           .classes_per_detection = count("max_classes_per_detection")};
  if (options.is_regular && !fields["detections_per_class"].IsNull())
    options.detections_per_class = count("detections_per_class");
  if (options.max_detections * options.classes_per_detection > kLargestDetectionCount)
    throw InputError("{} writes over {} detections", op.Name(), kLargestDetectionCount);
  return options;
}

bool SelectsBoxes(const Operator& op) {
  return op.code == Op::NON_MAX_SUPPRESSION_V4 || op.code == Op::NON_MAX_SUPPRESSION_V5 ||
         IsDetectionPostProcess(op);
}

std::vector<bool> FindSelected(const Subgraph& graph) {
  std::vector<bool> selected(graph.tensors.size());
  const auto is_selected = [&](int t) { return t != kAbsent && selected[t]; };
  for (const Operator& op : graph.operators) {
    const bool follows = std::ranges::any_of(op.inputs, is_selected) && !LayerFormOf(op, graph);
    for (const int t : op.outputs) selected[t] = follows || SelectsBoxes(op);
  }
  return selected;
}

}  // namespace quantplan::tflite
