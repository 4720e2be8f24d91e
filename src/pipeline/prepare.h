// From a request's files to a measured model.
#pragma once

#include <string>

#include "src/formats/tflite/tflite.h"
#include "src/measure/measure.h"
#include "src/request.h"

namespace quantplan {

struct PlanningInputs {
  Target target;
  bool integer_io = false;
  bool held_out_a_quarter = false;
  std::string model_hash;
  // The model as it was read, if the runtime cannot load its file's bytes.
  std::optional<Model> source;
  // Set if a .tflite file is to be written.
  std::shared_ptr<const tflite::Blueprint> blueprint;
  AnalyzedModel analyzed;
  Outputs outputs;
  Calibration calibration;
  // What accuracy is measured on. No fit sees these, unless there is only one sample.
  Samples verification;
  std::string verified_on;
  std::vector<int64_t> labels;
  Names warnings;
};

// Of the file, and of the external data that the model read.
std::string HashModel(std::string_view bytes, const Model& model);

// Reads and checks every file, and runs the passes. This is quick, so bad input is refused early.
PlanningInputs Prepare(std::string_view model_bytes, const Request& request, const Effort& effort);

// Rewrites the inputs's model where that helps, and measures it, unless the request's cache has
// both.
Measurement MeasureInputs(PlanningInputs& inputs, const Request& request, const Setting& setting);

// The pins that change what is measured, as opposed to what is chosen.
Names SignPins(const Goal& goal);

}  // namespace quantplan
