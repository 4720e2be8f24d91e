// TFLite models, in and out. docs/tflite.md lists the operators and the limits.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "src/passes/pins.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"
#include "src/targets/target.h"

namespace quantplan {
struct QuantizedGraph;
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

struct AnalysisOptions {
  const Target& target;
  bool integer_io = false;
  std::vector<Pin> pins;
  int batch = 1;                // The samples in one run.
  bool by_first_rules = false;  // See MeasurementKey::kFirstTfliteRules.
  bool by_second_rules = false;
};

// These take the place of the ONNX passes when a TFLite file is to be written. `sample` is one
// run's inputs.
Analysis Analyze(std::string_view bytes, const Tensors& sample, const AnalysisOptions& options);
// The file gets the sample's shapes. The simulation keeps the source's inputs and outputs.
// Returns the operators that TFLite lacks instead, if there are any.
std::variant<Analysis, Names> AnalyzeOnnx(const Model& source, const Tensors& sample,
                                          const AnalysisOptions& options);

// The quantized file. The graph is of the analysis's model, whose weights and biases may have
// changed since.
std::string Write(const Blueprint& blueprint, const QuantizedGraph& graph);

}  // namespace quantplan::tflite
