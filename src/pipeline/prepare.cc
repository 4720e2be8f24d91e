#include "src/pipeline/prepare.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/data/range_warnings.h"
#include "src/formats/onnx/onnx.h"
#include "src/measure/accuracy.h"
#include "src/passes/analyze.h"
#include "src/passes/detach_readers.h"
#include "src/passes/fold.h"

namespace quantplan {
namespace {

constexpr int kSyntheticRuns = 64;

Model ReadFloatModel(std::string_view bytes, const Request& request) {
  if (tflite::IsTflite(bytes)) return tflite::Read(bytes);
  const auto folder =
      request.read_external_data ? std::optional(request.model.path.parent_path()) : std::nullopt;
  Model model = ReadOnnx(bytes, folder);
  const auto require_float = [](const Node& node) {
    if (node.op.ends_with("uantizeLinear") || node.op.starts_with("QLinear") ||
        node.op.ends_with("Integer") || node.op.starts_with("DynamicQuantize") ||
        node.op == "QGemm" || node.op == "MatMulNBits") {
      throw InputError("the model is already quantized (it has a {}): give the float one", node.op);
    }
  };
  for (const Node& node : model.graph.nodes()) {
    require_float(node);
    std::ranges::for_each(node.inner, require_float);
  }
  return model;
}

// The model's inputs, with the sizes that the request gives them.
std::vector<Port> SizedInputs(const Model& model, const Request& request) {
  std::vector<Port> inputs = model.inputs;
  if (inputs.empty()) throw InputError("the model has no input");
  for (const auto& [name, shape] : request.shapes) {
    const auto input = name.empty() && inputs.size() == 1
                           ? inputs.begin()
                           : std::ranges::find(inputs, name, &Port::name);
    if (input == inputs.end()) {
      throw InputError("--shape must name one of the inputs {}, as in {}={}", Join(NamesOf(inputs)),
                       inputs[0].name, Join(shape, "x"));
    }
    const auto agrees = [](int64_t declared, int64_t given) {
      return declared < 0 || declared == given;
    };
    if (input->shape && !std::ranges::equal(*input->shape, shape, agrees)) {
      throw InputError("--shape gives {}, but the input '{}' is {}", ShapeText(shape), input->name,
                       ShapeText(*input->shape));
    }
    input->shape = shape;
  }
  for (const Port& input : inputs) {
    double elements = 1;
    for (const int64_t size : input.shape.value_or(Shape{}))
      elements *= static_cast<double>(std::abs(size));
    if (elements > kMostInputElements) {
      throw InputError("the input '{}' is {}, and the limit is {} elements", input.name,
                       ShapeText(*input.shape), kMostInputElements);
    }
  }
  return inputs;
}

// The largest sample, repeated or cut to fill the shapes that the request gives.
Tensors SizingFeed(const Samples& samples, const std::vector<Port>& inputs,
                   const Request& request) {
  Tensors feed = samples[samples.Largest()];
  for (const Port& input : inputs) {
    if (!request.shapes.contains(input.name) && !request.shapes.contains("")) continue;
    const Tensor sized(input.type, *input.shape);
    const std::string_view bytes = feed.at(input.name).bytes();
    for (size_t i = 0; !bytes.empty() && i < sized.bytes().size(); ++i)
      sized.As<char>()[i] = bytes[i % bytes.size()];
    feed[input.name] = sized;
  }
  return feed;
}

void RequireWeights(const AnalyzedModel& analyzed) {
  if (analyzed.structure.weights.empty()) {
    throw InputError(
        "the model has no constant float weights of a convolution, product, embedding or recurrent "
        "layer");
  }
  for (const Layer& layer : analyzed.structure.layers) {
    for (const std::string& name : {analyzed.structure.weights[layer.weight].name, layer.bias}) {
      if (name.empty() ||
          std::isfinite(SumOfMagnitudes(analyzed.model.constants.at(name).floats())))
        continue;
      throw InputError("the model's constant '{}' holds NaN or infinity", name);
    }
  }
}

Samples OpenSamples(const InputFile& file, const Request& request, PlanningInputs& inputs) {
  Samples samples = Samples::Open(file, inputs.analyzed.model.inputs, request.data);
  for (const std::string& warning : samples.warnings()) {
    if (std::ranges::count(inputs.warnings, warning) == 0) inputs.warnings.push_back(warning);
  }
  return samples;
}

bool HoldsOutAQuarter(const Request& request) {
  return !request.eval.given() && (request.holds_out_a_quarter || !request.goal.accuracy.empty());
}

void SplitSamples(const Samples& all, const Request& request, const Effort& effort,
                  PlanningInputs& inputs) {
  // A promise needs a quarter of the samples. A report alone can do with fewer.
  const int share = HoldsOutAQuarter(request) ? 4 : 8;
  const int held_out =
      request.eval.given() || all.size() == 1 ? 0 : std::max(1, all.size() / share);
  const Samples rest = all.Slice(held_out, all.size());
  const int checks = std::clamp(rest.size() / 4, 1, effort.most_check_runs);
  inputs.calibration = {rest.size() > 1 ? rest.Slice(checks, effort.most_fit_runs) : rest,
                        rest.First(checks)};
  if (request.eval.given()) {
    inputs.verification = OpenSamples(request.eval, request, inputs);
    inputs.verified_on = "eval";
  } else {
    inputs.verification = all.First(std::max(held_out, 1));
    inputs.verified_on = !request.calib.given() ? "synthetic"
                         : held_out > 0         ? "held-out calibration"
                                                : "calibration";
  }
  if (request.goal.accuracy.empty()) return;
  if (!request.calib.given())
    throw InputError("an accuracy limit needs real samples: give --calib");
  if (inputs.verified_on == "calibration")
    throw InputError(
        "an accuracy limit needs samples to verify it on: give more than one, or --eval");
  if (const int count = inputs.verification.size() * all.batch(); count < kFewSamples) {
    inputs.warnings.push_back(
        std::format("only {} samples verify the accuracy limit, so its margin is capped at 1 dB; "
                    "give {} or more with --eval.",
                    count, kFewSamples));
  }
}

bool IsOneRow(const PlanningInputs& inputs) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  return classes && ElementCount(inputs.analyzed.trace.at(classes->output).shape) ==
                        classes->count * inputs.verification.batch();
}

void ReadEvalLabels(const Request& request, PlanningInputs& inputs) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  const int64_t folders = inputs.verification.origin().named_classes;
  const bool by_folders =
      request.eval.given() && !inputs.verification.folder_labels().empty() && classes;
  if (!request.labels.given() && !request.goal.accuracy.contains(Criterion::kDrop) &&
      !(by_folders && (folders == 0 || folders == classes->count) && IsOneRow(inputs))) {
    return;
  }
  if (!request.labels.given() && !by_folders)
    throw InputError("--max-drop needs --eval and --labels");
  if (!request.eval.given())
    throw InputError("--labels are those of the samples in --eval, which is missing");
  const InputFile& file = request.labels.given() ? request.labels : request.eval;
  if (!IsOneRow(inputs)) {
    throw InputError(
        "--labels need a model whose first output is one row of class scores a sample");
  }
  if (!request.labels.given() && folders != 0 && folders != classes->count) {
    throw InputError(
        "{} has {} class folders, but the model has {} classes: name the folders by number",
        file.label, folders, classes->count);
  }
  inputs.labels = ReadLabels(file, inputs.verification);
  if (const int64_t top = std::ranges::max(inputs.labels); top >= classes->count) {
    throw InputError("{} has the label {}, but the model has {} classes, counted from 0",
                     file.label, top, classes->count);
  }
}

// Runs the passes. Float readers are detached before the pins apply, since that makes new names.
void FindStructure(const Request& request, int batch, PlanningInputs& inputs) {
  AnalyzedModel& analyzed = inputs.analyzed;
  const auto analyzer = [&](const std::vector<Pin>& pins) {
    // A simulation of another format's file keeps float inputs and outputs.
    const GridPolicy policy{inputs.target.products_write_integers,
                            inputs.integer_io && inputs.target.file_format == "onnx",
                            inputs.target.shares_grid};
    return [=, target = inputs.target, block = request.block_size.value_or(0)](Model& model,
                                                                               const Trace& trace) {
      Structure structure = Analyze(model, trace, batch, pins, policy);
      FitToTarget(model, target, block, structure);
      return structure;
    };
  };
  analyzed.analyze = analyzer(request.goal.pins);
  analyzed.structure = analyzer({})(analyzed.model, analyzed.trace);
  std::vector<FloatSource> sources = FindFloatSources(analyzed.model, analyzed.structure);
  // A chip that has integers alone has no exact values to keep.
  if (inputs.integer_io || inputs.target.products_write_integers) sources.clear();
  if (request.goal.pins.empty() && std::ranges::none_of(sources, &FloatSource::has_float_readers))
    return;
  DetachReaders(sources, std::vector<std::vector<float>>(sources.size()), analyzed.structure,
                analyzed.model, analyzed.trace);
  analyzed.structure = analyzed.analyze(analyzed.model, analyzed.trace);
}

}  // namespace

std::string HashModel(std::string_view bytes, const Model& model) {
  std::string hashes = HashBytes(bytes);
  for (const std::filesystem::path& path : model.external_files) hashes += HashFile(path);
  return model.external_files.empty() ? hashes : HashBytes(hashes);
}

PlanningInputs Prepare(std::string_view model_bytes, const Request& request, const Effort& effort) {
  const bool from_tflite = tflite::IsTflite(model_bytes);
  PlanningInputs inputs{.target = TargetOf(request, from_tflite ? "tflite" : "onnx"),
                        .held_out_a_quarter = HoldsOutAQuarter(request)};
  inputs.integer_io = request.integer_io.value_or(inputs.target.integer_io);
  if (request.block_size && !inputs.target.allows_blocks) {
    throw InputError("the target {} has no scales for blocks, so it takes no --block-size",
                     inputs.target.name);
  }
  Model& model = inputs.analyzed.model = ReadFloatModel(model_bytes, request);
  inputs.model_hash = HashModel(model_bytes, model);
  if (from_tflite || !model.external_files.empty()) inputs.source = model;
  const std::vector<Port> ports = SizedInputs(model, request);
  const unsigned seed = request.seed.value_or(0);
  const Samples samples = request.calib.given()
                              ? OpenSamples(request.calib, request, inputs).Shuffled(seed)
                              : Samples::Synthetic(ports, kSyntheticRuns, seed);
  if (!request.calib.given()) {
    inputs.warnings.emplace_back(
        "without --calib, ranges and errors come from random inputs. The sizes hold, but the model "
        "is unlikely to be accurate.");
  }
  SplitSamples(samples, request, effort, inputs);

  FoldConstants(model);
  if (request.calib.given())
    std::ranges::copy(RangeWarnings(model, samples), std::back_inserter(inputs.warnings));
  const Tensors feed = SizingFeed(samples, ports, request);
  if (from_tflite && inputs.target.file_format == "tflite") {
    tflite::Analysis analysis = tflite::Analyze(
        model_bytes, feed, samples.batch(), request.goal.pins, inputs.target, inputs.integer_io);
    inputs.analyzed = {analysis.model, analysis.trace, analysis.structure};
    inputs.blueprint = analysis.blueprint;
    std::ranges::copy(analysis.warnings, std::back_inserter(inputs.warnings));
  } else {
    NormalizeLayers(model);
    FoldAffine(model);
    inputs.analyzed.trace = TraceShapes(model, feed);
    FindStructure(request, samples.batch(), inputs);
  }
  RequireWeights(inputs.analyzed);
  inputs.analyzed.BudgetCompensation();
  inputs.outputs = DescribeOutputs(model, inputs.analyzed.trace);
  ReadEvalLabels(request, inputs);
  return inputs;
}

}  // namespace quantplan
