// The first step: from a request to all that the later steps need. None of them reads the request.
#pragma once

#include "src/formats/tflite/tflite.h"
#include "src/formats/tflite/vela.h"
#include "src/pipeline/split.h"
#include "src/request.h"

namespace quantplan {

struct PlanningInputs {
  MeasurementKey key;
  Goal goal;
  Target target;
  Workers workers;
  std::filesystem::path cache;
  EditedScales edited_scales;
  std::shared_ptr<const Model> earlier_model;

  // The float model as the user gave it: its file, and what was read from that if the runtime
  // cannot load the file's bytes.
  std::string model_bytes;
  std::optional<Model> source;
  std::filesystem::path model_folder;  // Set if it has external data.
  bool is_random = false;              // Whether it draws random numbers.
  // Whether it has a FusedConv with a sum, which the runtime loses if it optimises the file again.
  bool has_fused_sum = false;
  // Set if a .tflite file is to be written.
  std::shared_ptr<const tflite::Blueprint> blueprint;
  std::shared_ptr<tflite::Vela> vela;  // Set if that file is for an NPU, and Vela is installed.
  AnalyzedModel analyzed;
  Outputs outputs;
  Tensors sizing_feed;  // Has the shapes that sizes and times are for.

  SampleSplit samples;
  Ints labels;
  Names warnings;

  [[nodiscard]] Session LoadSource(Session::Rewrites rewrites = Session::Rewrites::kDefault) const {
    return source ? Session(*source, rewrites) : Session(model_bytes, rewrites);
  }
  [[nodiscard]] Setting setting() const {
    return {target, FindEffort(key.effort), key.seed, workers};
  }
};

// Of the file, and of the external data that the model read.
std::string HashModel(std::string_view bytes, const Model& model);

// Reads and checks every file, and runs the passes. This is quick, so bad input is refused early.
PlanningInputs Prepare(std::string model_bytes, const Request& request, const Workers& workers);

}  // namespace quantplan
