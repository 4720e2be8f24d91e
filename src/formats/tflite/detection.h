// The operators with which a detector chooses its boxes.
#pragma once

#include <vector>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

// The custom operator that ends an SSD. It reads box offsets, class scores and anchors, and writes
// the boxes, classes and scores of the detections, and their number.
inline bool IsDetectionPostProcess(const Operator& op) {
  return op.code == Op::CUSTOM && op.custom_name == "TFLite_Detection_PostProcess";
}

struct DetectionOptions {
  int64_t classes = 0;  // Without the background, which is the first column if there is one.
  int64_t max_detections = 0;
  float score_threshold = 0;
  float iou_threshold = 0;
  std::vector<float> scales;  // What the offsets of y, x, height and width are divided by.
  // Regular suppression takes each class apart. The fast kind takes each box with its best score.
  bool is_regular = false;
  int64_t detections_per_class = 0;   // Of the regular kind.
  int64_t classes_per_detection = 0;  // Of the fast kind. It multiplies the outputs' rows in both.
};

// Throws InputError if the operator's custom options are damaged or out of range.
DetectionOptions DetectionOptionsOf(const Operator& op);

bool SelectsBoxes(const Operator& op);

// By tensor: whether it is the result of a selection of boxes, or is computed from one with no
// layer in between.
std::vector<bool> FindSelected(const Subgraph& graph);

}  // namespace quantplan::tflite
