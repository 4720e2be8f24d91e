#include "src/pipeline/prepare.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/matrix.h"
#include "src/base/text.h"
#include "src/data/range_warnings.h"
#include "src/formats/onnx/check_attributes.h"
#include "src/formats/onnx/onnx.h"
#include "src/measure/choose_outputs.h"
#include "src/measure/same_outputs.h"
#include "src/model/stack_constants.h"
#include "src/passes/analyze.h"
#include "src/passes/detach_readers.h"
#include "src/passes/fold.h"
#include "src/passes/tie_tables.h"
#include "src/pipeline/prepare_decoder.h"
#include "src/pipeline/prepare_samples.h"
#include "src/pipeline/prepare_tflite.h"
#include "src/plan/left_in_float.h"

namespace quantplan {
namespace {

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

// Why a model that seems to have weights has none to quantize, as the end of a sentence.
std::string WhyNoWeights(const Model& model) {
  for (const Node& node : model.graph.nodes()) {
    if (node.domain == kBlockedLayoutDomain) return std::format(": {}", kBlockedLayoutAdvice);
    if (node.op.ends_with("Classifier") || node.op.ends_with("Regressor"))
      return std::format(": its {} keeps its parameters in attributes, which stay float", node.op);
  }
  return "";
}

void RequireWeights(const AnalyzedModel& analyzed) {
  if (analyzed.structure.weights.empty()) {
    throw InputError(
        "the model has no constant float weights of a convolution, product, embedding or recurrent "
        "layer{}",
        WhyNoWeights(analyzed.model));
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

Metric ChooseMetric(const Request& request, const PlanningInputs& inputs) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  if (!classes && !inputs.outputs.decisions.empty()) {
    if (request.metric != Metric::kKl && !inputs.goal.NeedsMoreThanAgreement())
      return Metric::kSqnr;
    throw InputError(
        "the model's decisions are not among classes, so only --min-sqnr, --min-agreement and "
        "--score apply to it");
  }
  if ((request.metric == Metric::kKl || inputs.goal.NeedsClasses()) && !classes)
    throw InputError(
        "the model's first output is not a row of class scores, so only SQNR applies to it");
  if (request.metric || request.defaults) return inputs.key.metric;
  if (inputs.goal.NeedsClasses()) return Metric::kKl;
  const bool gives_probabilities = classes && (classes->after_softmax() || classes->of_decoder);
  return gives_probabilities && inputs.goal.accuracy.empty() ? Metric::kKl : Metric::kSqnr;
}

// Whether tied tables are stored once, and block scales in 16 bits. Both rely on what ONNX Runtime
// folds as it loads a file.
bool StoresCompactly(const PlanningInputs& inputs) {
  return inputs.key.onnx_rules >= MeasurementKey::kDecoderRules && inputs.target.is_onnx_runtime();
}

bool HasExportRules(const PlanningInputs& inputs) {
  return inputs.key.onnx_rules >= MeasurementKey::kExportRules;
}

// The rewrites that come before any format's own.
void Simplify(PlanningInputs& inputs) {
  Model& model = inputs.analyzed.model;
  FoldConstants(model);
  if (!HasExportRules(inputs) || tflite::IsTflite(inputs.model_bytes)) return;
  inputs.has_fused_sum = std::ranges::any_of(model.graph.nodes(), [](const Node& node) {
    return node.op == "FusedConv" && !node.Input(3).empty();
  });
  UnfuseLayers(model);
  SeparateMasks(model);
}

// Rewrites a model that will be written as ONNX, and traces it.
void RewriteOnnx(PlanningInputs& inputs) {
  Model& model = inputs.analyzed.model;
  // One copy of a weight can leave a norm or a product in float, for which a chip has no kernel.
  const bool may_add_floats =
      HasExportRules(inputs) && inputs.target.has_runtime() && !inputs.key.integer_io;
  if (HasExportRules(inputs)) ShareEqualWeights(model, may_add_floats);
  NormalizeLayers(model);
  FoldAffine(model, may_add_floats ? SharedWeights::kKeep : SharedWeights::kCopy);
  // A chip's own compiler decides this for itself, and its encodings name the Pad's result.
  if (inputs.target.has_runtime()) FoldPadding(model);
  if (HasExportRules(inputs)) RespellForRuntime(model);
  inputs.analyzed.trace = TraceShapes(model, inputs.sizing_feed);
}

// Runs the passes. Float readers are detached before the pins apply, since that makes new names.
void FindStructure(int batch, PlanningInputs& inputs) {
  AnalyzedModel& analyzed = inputs.analyzed;
  const auto analyzer = [&](const std::vector<Pin>& pins) {
    // A simulation of another format's file keeps float inputs and outputs.
    const GridPolicy policy{inputs.target.products_write_integers,
                            inputs.key.integer_io && inputs.target.file_format == "onnx",
                            inputs.target.shares_grid, StoresCompactly(inputs),
                            HasExportRules(inputs)};
    return [=, target = inputs.target, block = inputs.key.block_size,
            compact = StoresCompactly(inputs)](Model& model, const Trace& trace) {
      Structure structure = Analyze(model, trace, batch, pins, policy);
      FitToTarget(model, target, block, structure);
      if (compact) NarrowBlockScales(model, structure);
      return structure;
    };
  };
  analyzed.analyze = analyzer(inputs.goal.pins);
  analyzed.structure = analyzer({})(analyzed.model, analyzed.trace);
  std::vector<FloatSource> sources = FindFloatSources(analyzed.model, analyzed.structure);
  // A chip that has integers alone has no exact values to keep.
  if (inputs.key.integer_io || inputs.target.products_write_integers) sources.clear();
  if (inputs.goal.pins.empty() && std::ranges::none_of(sources, &FloatSource::has_float_readers))
    return;
  DetachReaders(sources, std::vector<std::vector<float>>(sources.size()), analyzed.model,
                analyzed.trace);
  analyzed.structure = analyzed.analyze(analyzed.model, analyzed.trace);
}

// Runs the passes of the format that will be written.
void AnalyzeModel(const Request& request, int batch, PlanningInputs& inputs) {
  AnalyzedModel& analyzed = inputs.analyzed;
  if (inputs.target.file_format == "tflite") {
    for (const std::string& warning : PrepareTflite(request, batch, inputs)) {
      inputs.warnings.push_back(warning);
      if (request.warn) request.warn(warning);
    }
  }
  if (!inputs.blueprint) {
    RewriteOnnx(inputs);
    PrepareDecoder(request, inputs);
    if (StoresCompactly(inputs)) TieTables(analyzed.model, analyzed.trace);
    FindStructure(batch, inputs);
  }
  RequireWeights(analyzed);
  analyzed.BudgetCompensation();
  if (analyzed.is_decoder) return;
  inputs.outputs = ChooseOutputs(analyzed, MatchOutputs(analyzed.model, inputs.key.outputs),
                                 inputs.samples.calibration.fit);
}

// Why an opset cannot express the float model, or nothing if it can.
std::optional<std::string> ObstacleTo(int64_t opset, Model model, const Tensors& feed) try {
  model = WithStackedConstants(std::move(model));
  const Session own(model, Session::Rewrites::kNone);
  model.written_opset = opset;
  const std::optional<std::string> difference = FindDifference(
      own, Session(model, Session::Rewrites::kNone), Samples(1, [&](int) { return feed; }));
  if (!difference) return std::nullopt;
  return "it would compute something else: " + *difference;
} catch (const InputError& error) {
  return error.what();
}

// A runtime's optimisations each know some versions of an operator, and may pass over a newer one.
// So a file stays as fast as its source only in the source's own opset.
void ChooseOpset(PlanningInputs& inputs) {
  const Model& model = inputs.analyzed.model;
  Goal& goal = inputs.goal;
  if (goal.opset != 0) {
    if (inputs.blueprint && tflite::IsTflite(inputs.model_bytes))
      throw InputError("--opset is for an ONNX file, and the target {} writes a .tflite",
                       inputs.target.name);
    if (const auto obstacle = ObstacleTo(goal.opset, model, inputs.sizing_feed))
      throw InputError("--opset {} cannot express the model: {}", goal.opset, *obstacle);
    return;
  }
  if (goal.usual_opset != 0 || !inputs.target.has_runtime() || model.source_opset == 0) return;
  const int64_t own = std::max(model.source_opset, kOldestWrittenOpset);
  if (own < kLeastOpset && !ObstacleTo(own, model, inputs.sizing_feed)) goal.usual_opset = own;
}

// The request's options, with the defaults for a model of this format.
PlanningInputs ReadOptions(const Request& request, bool from_tflite) {
  RequireNothingOfGguf(request);
  const Target usual = TargetOf(request, from_tflite ? "tflite" : "onnx");
  const MeasurementKey defaults{.target = usual.name,
                                .effort = "normal",
                                .integer_io = usual.integer_io,
                                .target_file = WriteTarget(usual)};
  const MeasurementKey key = KeyOf(request, request.defaults.value_or(defaults));
  const Target target = TargetOf(key);
  if (key.block_size > 0 && !target.allows_blocks)
    throw InputError("the target {} has no scales for blocks, so it takes no --block-size",
                     target.name);
  Goal goal = request.goal;
  goal.integer_io = key.integer_io;
  return {.key = key,
          .goal = goal,
          .target = target,
          .cache = request.cache,
          .edited_scales = request.edited_scales,
          .earlier_model = request.earlier_model};
}

}  // namespace

std::string HashModel(std::string_view bytes, const Model& model) {
  std::string hashes = HashBytes(bytes);
  for (const std::filesystem::path& path : model.external_files) hashes += HashFile(path);
  return model.external_files.empty() ? hashes : HashBytes(hashes);
}

PlanningInputs Prepare(std::string model_bytes, const Request& request, const Workers& workers) {
  const bool from_tflite = tflite::IsTflite(model_bytes);
  PlanningInputs inputs = ReadOptions(request, from_tflite);
  inputs.workers = workers;

  Model& model = inputs.analyzed.model;
  model = ReadFloatModel(model_bytes, request);
  CheckAttributesAgainstShapes(model);
  inputs.key.model_hash = HashModel(model_bytes, model);
  inputs.model_bytes = std::move(model_bytes);
  if (!model.external_files.empty())
    inputs.model_folder = absolute(request.model.path).parent_path();
  if (from_tflite || !model.external_files.empty()) inputs.source = model;

  const std::vector<Port> ports = SizedInputs(model, request);
  const Samples samples = ReadSamples(request, ports, inputs);
  Simplify(inputs);
  if (request.calib.given())
    std::ranges::copy(RangeWarnings(model, samples), std::back_inserter(inputs.warnings));

  inputs.sizing_feed = SizingFeed(samples, ports, request);
  AnalyzeModel(request, samples.batch(), inputs);
  ChooseDraws(inputs);
  ChooseOpset(inputs);
  inputs.key.metric = ChooseMetric(request, inputs);
  ReadEvalLabels(request, inputs);
  return inputs;
}

}  // namespace quantplan
