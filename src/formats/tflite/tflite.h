// TFLite models, in and out. docs/tflite.md lists the operators and the limits.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "src/passes/pins.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"
#include "src/targets/target.h"

namespace quantplan {
struct Parameters;
struct Plan;
}  // namespace quantplan

namespace quantplan::tflite {

inline bool IsTflite(std::string_view bytes) {
  return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3";
}

// The float model, in ONNX operators, with the file's inputs and outputs. Throws InputError.
Model Read(std::string_view bytes);

// The graph that will be written, waiting for its widths and scales.
struct Blueprint;

struct Analysis {
  Model model;  // Computes what Read's does, with a node for each QUANTIZE and DEQUANTIZE.
  Trace trace;
  Structure structure;
  Names warnings;
  std::shared_ptr<const Blueprint> blueprint;
};

// Takes the place of all the passes when a TFLite file is to be written. `sample` is one run's
// inputs, which hold `batch` samples. A target that allows no float is taken to run TFLite Micro,
// and with a limit on the sum of weights also an Ethos-U.
Analysis Analyze(std::string_view bytes, const Tensors& sample, int batch,
                 const std::vector<Pin>& pins, const Target& target, bool integer_io);

// The quantized file. The model and structure are the analysis's; the model's weights and biases
// may have changed since.
std::string Write(const Blueprint& blueprint, const Model& model, const Structure& structure,
                  const Plan& plan, const Parameters& parameters);

}  // namespace quantplan::tflite
