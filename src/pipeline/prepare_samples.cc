#include "src/pipeline/prepare_samples.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/data/audio_input.h"
#include "src/formats/onnx/onnx.h"

namespace quantplan {
namespace {

constexpr int kSyntheticRuns = 64;  // Random inputs show little more with more.

Samples OpenSamples(const InputFile& file, const Request& request, PlanningInputs& inputs) {
  const Model& model = inputs.analyzed.model;
  DataOptions options = request.data;
  if (!options.sample_rate) options.sample_rate = StatedSampleRate(model);
  Samples samples = Samples::Open(file, model.inputs, options);
  for (const std::string& warning : samples.warnings()) {
    if (std::ranges::count(inputs.warnings, warning) == 0) inputs.warnings.push_back(warning);
  }
  return samples;
}

bool IsOneRow(const PlanningInputs& inputs) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  return classes && ElementCount(inputs.analyzed.trace.at(classes->output).shape) ==
                        classes->count * inputs.samples.held_out.batch();
}

// A subgraph is kept as its file has it, so it is searched as text.
bool HasRandomOperator(const Node& node) {
  return node.IsRandom() || std::ranges::any_of(node.attributes, [](const auto& attribute) {
           const auto* kept = std::get_if<OpaqueAttribute>(&attribute.second);
           return kept && (kept->proto.find("RandomNormal") != std::string::npos ||
                           kept->proto.find("RandomUniform") != std::string::npos);
         });
}

// The draw follows from the sample's content, so held-out samples have draws that no fit has seen.
Tensors WithOwnDraw(Tensors feed) {
  size_t hash = 0;
  for (const auto& [name, tensor] : feed)
    hash = 31 * hash + std::hash<std::string_view>{}(tensor.bytes());
  feed[kDrawInput] = Tensor::Int64s({static_cast<int64_t>(hash % INT32_MAX)}).Reshaped({});
  return feed;
}

}  // namespace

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
    input->empty_shape.reset();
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

Samples ReadSamples(const Request& request, const std::vector<Port>& ports,
                    PlanningInputs& inputs) {
  const bool has_limit = !inputs.goal.accuracy.empty();
  if (inputs.goal.LimitsAccuracy() && !request.calib.given())
    throw InputError("an accuracy limit needs real samples: give --calib");
  const Samples calib = request.calib.given()
                            ? OpenSamples(request.calib, request, inputs)
                            : Samples::Synthetic(ports, kSyntheticRuns, inputs.key.seed);
  std::optional<Samples> eval;
  if (request.eval.given()) eval = OpenSamples(request.eval, request, inputs);
  if (has_limit && !eval && calib.size() == 1)
    throw InputError(
        "an accuracy limit needs samples to verify it on: give more than one, or --eval");

  SampleSplit& split = inputs.samples;
  split = SplitSamples(calib, eval, has_limit, inputs.setting());
  if (!request.calib.given() && !eval) split.evidence.source = Evidence::kSynthetic;
  std::ranges::copy(split.warnings, std::back_inserter(inputs.warnings));
  inputs.key.data_hash = request.calib.given() ? HashData(request.calib) : "";
  inputs.key.samples =
      (split.calibration.fit.size() + split.calibration.check.size()) * calib.batch();
  inputs.key.samples_hash = split.calibration_hash;
  inputs.key.held_out_a_quarter = !eval;
  return calib.Shuffled(inputs.key.seed);
}

void ChooseDraws(PlanningInputs& inputs) {
  inputs.is_random = std::ranges::any_of(inputs.analyzed.model.graph.nodes(), HasRandomOperator);
  if (!inputs.is_random) return;
  SampleSplit& split = inputs.samples;
  for (Samples* part : {&split.calibration.fit, &split.calibration.check, &split.held_out})
    *part = part->Transformed(WithOwnDraw);
  inputs.outputs.notes.emplace_back(
      "The random operators drew the same numbers in both models. In the written one they are as "
      "random as before.");
}

void ReadEvalLabels(const Request& request, PlanningInputs& inputs) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  const int64_t folders = inputs.samples.held_out.origin().named_classes;
  const bool by_folders =
      request.eval.given() && !inputs.samples.held_out.folder_labels().empty() && classes;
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
  inputs.labels = ReadLabels(file, inputs.samples.held_out);
  if (const int64_t top = std::ranges::max(inputs.labels); top >= classes->count) {
    throw InputError("{} has the label {}, but the model has {} classes, counted from 0",
                     file.label, top, classes->count);
  }
}

}  // namespace quantplan
