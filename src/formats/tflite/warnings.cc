// What the user must know of a model before any time is spent on measuring it.
#include <algorithm>
#include <format>

#include "src/base/text.h"
#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/micro/operators.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

void WarnOfSource(const File& file, Names& warnings) {
  const std::vector<Operator>& operators = file.graphs[0].operators;
  const auto caller =
      std::ranges::find_if(operators, [](const Operator& op) { return !op.callees.empty(); });
  if (caller != operators.end()) {
    warnings.push_back(
        std::format("only the first of the model's {} graphs is quantized; the others, such as "
                    "those that its {} runs, are kept as they are.",
                    file.graphs.size(), caller->Name()));
  } else if (file.graphs.size() > 1) {
    warnings.push_back(
        std::format("only the first of the model's {} graphs is quantized and counted; the others "
                    "are kept as they are.",
                    file.graphs.size()));
  }
  if (const auto op = std::ranges::find_if(operators, IsStreaming, &Operator::code);
      op != operators.end()) {
    warnings.push_back(
        std::format("the model's {} keeps a state between runs, but every sample was run from a "
                    "state of zero, so ranges and errors after it may be too low.",
                    op->Name()));
  }
}

// Whether TFLite Micro has the operator, but refuses this form of it.
bool IsRefusedForm(const Operator& op, const Subgraph& graph) {
  if (op.code == Op::ARG_MAX || op.code == Op::ARG_MIN)
    return graph.tensors[op.outputs[0]].type != Element::INT32;
  if (op.code == Op::GATHER || op.code == Op::GATHER_ND)
    return graph.tensors[op.inputs[1]].type != Element::INT32;
  if (op.code == Op::STRIDED_SLICE) {
    const auto masks = op.Get<schema::StridedSliceT>();
    return masks.ellipsis != 0 || masks.new_axis != 0;
  }
  if (op.code != Op::UNIDIRECTIONAL_SEQUENCE_LSTM) return false;
  // It needs all 24 inputs listed, with an input gate, and no peephole, projection or layer norm.
  return op.inputs.size() != 24 || op.Input(1) == kAbsent || op.Input(10) != kAbsent ||
         op.Input(16) != kAbsent || op.Input(21) != kAbsent;
}

// TFLite Micro's kernel puts such rows in other places than LiteRT's, and past the outputs' ends.
bool ListsSeveralClasses(const Operator& op) {
  if (!IsDetectionPostProcess(op)) return false;
  const DetectionOptions options = DetectionOptionsOf(op);
  return !options.is_regular && options.classes_per_detection > 1;
}

// Names what a microcontroller cannot run, or only in float.
void WarnOfOperators(const Blueprint& blueprint, const Deployment& deployment, Names& warnings) {
  const Runtime runtime = blueprint.options.runtime;
  if (runtime == Runtime::kLiteRt) return;
  std::set<std::string> missing;
  Names coarse;
  const Subgraph& graph = blueprint.file.graphs[0];
  for (size_t i = 0; const Operator& op : graph.operators) {
    const bool on_integers = blueprint.placement.operators[i++].on_integers;
    // Vela puts each such integer operator on the NPU.
    const bool is_replaced =
        on_integers && (runtime == Runtime::kEthosU || FindKernel(op.code)->IsTabulatedIn(runtime));
    if (RegistrationOf(op).empty() && !is_replaced) missing.insert(op.Name());
    if (on_integers && IsLongInnerSoftmax(op, graph))
      coarse.push_back(graph.tensors[op.outputs[0]].name);
    if (IsRefusedForm(op, graph)) missing.insert("this form of " + op.Name());
  }
  if (!missing.empty()) {
    warnings.push_back(std::format(
        "TFLite Micro has no kernel for {}, so the file will not load there{}. Replace or cut off "
        "that part of the model, or register a kernel of your own.",
        Join(missing), runtime == Runtime::kEthosU ? " unless Vela puts it on the NPU" : ""));
  }
  if (std::ranges::any_of(graph.operators, ListsSeveralClasses)) {
    warnings.emplace_back(
        "TFLite Micro's TFLite_Detection_PostProcess writes wrong results if a detection has "
        "several classes. Export the model with a max_classes_per_detection of 1.");
  }
  if (!coarse.empty()) {
    warnings.push_back(std::format(
        "at 8 bits a SOFTMAX has steps of 1/256, which is more than the average probability in {}. "
        "Give an accuracy limit, or --activation-bits 16.",
        Join(coarse)));
  }
  std::set<std::string> in_float;
  for (const StepKernel& kernel : deployment.kernels) {
    if (kernel.widest_bits == 0 && !missing.contains(kernel.op)) in_float.insert(kernel.op);
  }
  if (!in_float.empty()) {
    warnings.push_back(std::format(
        "{} cannot run on integers, and will run in float on the CPU. For a model that is all "
        "integers, replace that part or cut it off.",
        Join(in_float)));
  }
  if (runtime == Runtime::kEthosU && in_float.contains("UNIDIRECTIONAL_SEQUENCE_LSTM"))
    warnings.emplace_back("the model's LSTM stays float, and Vela refuses a float LSTM.");
}

}  // namespace

Names WarningsOf(const Blueprint& blueprint, const Deployment& deployment) {
  Names warnings;
  WarnOfSource(blueprint.file, warnings);
  WarnOfOperators(blueprint, deployment, warnings);
  return warnings;
}

}  // namespace quantplan::tflite
