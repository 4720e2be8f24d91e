#include "src/quantplan.h"

#include <algorithm>
#include <memory>
#include <thread>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/export/check.h"
#include "src/export/export.h"
#include "src/pipeline/build.h"
#include "src/pipeline/prepare.h"
#include "src/pipeline/search.h"
#include "src/plan/frontier.h"
#include "src/plan/rivals.h"
#include "src/store/stored_plan.h"

namespace quantplan {
namespace {

std::string ReadModelFile(const InputFile& file) {
  std::error_code unreadable;
  const uintmax_t size = std::filesystem::file_size(file.path, unreadable);
  if (unreadable) throw InputError("cannot read {}: {}", file.label, unreadable.message());
  if (size > kLargestModelFile) throw InputError("{} is larger than 2 GiB", file.label);
  return ReadFile(file.path);
}

const Effort& EffortOf(const Request& request) {
  return FindEffort(request.effort.value_or("normal"));
}

Setting SettingOf(const Target& target, const Request& request, const Progress& progress) {
  return {target,
          EffortOf(request),
          request.seed.value_or(0),
          {request.threads > 0 ? request.threads
                               : std::max(1, static_cast<int>(std::thread::hardware_concurrency())),
           progress}};
}

// Reads a profile, and refuses the options that it was not measured for.
Profile OpenProfile(std::string_view text, const Request& request) {
  Profile profile = ReadProfile(text);
  if (request.calib.given() || request.eval.given() || request.labels.given() ||
      request.goal.accuracy.contains(Criterion::kDrop)) {
    throw InputError(
        "a profile has no weights to run, so --calib, --eval, --labels and --max-drop need the "
        "model itself");
  }
  const auto require = [](bool same, std::string_view flag, const auto& measured) {
    if (!same)
      throw InputError("the profile was measured with {} {}: plan from the model to change that",
                       flag, measured);
  };
  require(request.target_file.given()
              ? WriteTarget(TargetOf(request, "")) == WriteTarget(TargetOf(profile))
              : request.target.value_or(profile.target) == profile.target,
          "--target", profile.target);
  const auto or_none = [](const std::string& text) { return text.empty() ? "none" : text; };
  require(request.block_size.value_or(profile.block_size) == profile.block_size, "--block-size",
          profile.block_size > 0 ? std::to_string(profile.block_size) : "none");
  require(request.integer_io.value_or(profile.integer_io) == profile.integer_io, "--io",
          profile.integer_io ? "integer" : "float");
  require(request.shapes.empty() || DescribeShapes(request) == profile.shapes, "--shape",
          or_none(profile.shapes));
  require(!request.data.given() || Describe(request.data) == profile.data_options,
          "these flags for images:", or_none(profile.data_options));
  require(request.effort.value_or(profile.effort) == profile.effort, "--effort", profile.effort);
  require(request.seed.value_or(profile.seed) == profile.seed, "--seed", profile.seed);
  require(request.metric.value_or(profile.metric) == profile.metric, "--metric",
          profile.metric == Metric::kKl ? "kl" : "sqnr");
  require(SignPins(request.goal) == profile.sign_pins,
          "these pins of a sign:", or_none(Join(profile.sign_pins)));
  if (profile.data_hash.empty() && !request.goal.accuracy.empty()) {
    throw InputError(
        "an accuracy limit needs real samples, and the profile was measured without --calib");
  }
  return profile;
}

// Unless they are asked for, the widths are those that the profile was measured for.
Goal WithMeasuredWidths(Goal goal, const Profile& profile) {
  if (goal.weight_bits.empty()) goal.weight_bits = profile.weight_bits;
  if (goal.activation_bits.empty()) goal.activation_bits = profile.activation_bits;
  return goal;
}

// Finds the plan and its prices, or else each limit at fault with the nearest value that can be
// met.
Plan Decide(const Profile& profile, const Target& target, const Goal& goal, const Build& build,
            int rounds = 1) {
  Plan refusal{.target = target.name, .conflicts = SizeConflicts(profile.structure, target, goal)};
  if (!refusal.feasible()) return refusal;
  const Planner planner(profile, target, goal);
  Verdict verdict = SearchErrorBudget(planner, profile.conversion, build, rounds);
  if (verdict.met) {
    planner.AddPrices(verdict.plan, verdict.binding);
    return std::move(verdict.plan);
  }
  refusal.conflicts = Missed(goal, profile.conversion, verdict.plan);
  for (const auto& [size, amount] : goal.sizes) {
    Goal without = goal;
    without.sizes.erase(size);
    without.minimize = size;
    const Verdict other =
        SearchErrorBudget(Planner(profile, target, without), profile.conversion, build, rounds);
    const double asked = planner.caps().at(size);
    if (other.met && other.plan.totals.at(size) > asked)
      refusal.conflicts.push_back({"max_" + NameOf(size), asked, other.plan.totals.at(size)});
  }
  return refusal;
}

void AddMessages(const Profile& profile, const Target& target, const Names& warnings, Plan& plan) {
  plan.notes.insert(plan.notes.begin(), profile.notes.begin(), profile.notes.end());
  plan.warnings = warnings;
  for (const std::string& warning : profile.warnings) {
    if (std::ranges::count(warnings, warning) == 0) plan.warnings.push_back(warning);
  }
  for (const Violation& violation : plan.violations)
    plan.warnings.push_back("the plan is not legal: " + Describe(violation));
  if (!plan.feasible()) return;
  const auto slow = [&](const Layer& layer) {
    return plan.weights[layer.weight].bits == 4 && !plan.grids[layer.input_grid].is_float();
  };
  if (target.deploys_onnx() && std::ranges::any_of(profile.structure.layers, slow)) {
    plan.notes.emplace_back(
        "ONNX Runtime computes layers with 4-bit weights in float. For speed rather than size, "
        "pass --weight-bits 8.");
  }
  if (const size_t digital = profile.structure.layers.size() - plan.converters.size();
      target.tiles.rows > 0 && digital > 0) {
    plan.notes.push_back(
        std::format("{} of the layers are not split into tiles: they are transposed, or no "
                    "gradient reaches them.",
                    digital));
  }
}

// Scales that the user set by hand replace the planner's.
void ApplyEdits(const Structure& structure, const Request& request, Plan& plan) {
  for (size_t t = 0; t < plan.weights.size() + plan.grids.size(); ++t) {
    const auto edit = request.edited_scales.find(TensorName(structure, t));
    if (edit == request.edited_scales.end()) continue;
    const auto& [scales, zero_point] = edit->second;
    const size_t wanted = t < plan.weights.size() ? plan.weights[t].scales.size() : 1;
    if (scales.size() != wanted)
      throw InputError("'{}' has {} scales in the plan, and needs {}", edit->first, scales.size(),
                       wanted);
    if (t < plan.weights.size()) {
      plan.weights[t].scales = scales;
      plan.weights[t].edited = true;
    } else {
      Quantizer& quantizer = plan.grids[t - plan.weights.size()].quantizer;
      quantizer = {quantizer.format, scales[0], zero_point};
    }
  }
}

void WarnOfSureSamples(const Profile& profile, const Request& request, Names& warnings) {
  if (profile.temperature == 1 || !request.goal.NeedsClasses() || request.eval.given()) return;
  warnings.emplace_back(
      "the model is almost sure of every calibration sample, as of those it was trained on, and "
      "that hides error. "
      "KL was held to softened probabilities instead. Give unseen samples with --eval.");
}

PlanResult PlanFromModel(const std::string& bytes, const Request& request,
                         const Progress& progress) {
  PlanningInputs inputs = Prepare(bytes, request, EffortOf(request));
  const Target& target = inputs.target;
  const Setting setting = SettingOf(target, request, progress);
  const Structure& structure = inputs.analyzed.structure;
  if (auto conflicts = SizeConflicts(structure, target, request.goal); !conflicts.empty()) {
    return {{.model_hash = inputs.model_hash},
            {.target = target.name, .conflicts = std::move(conflicts)}};
  }
  Measurement measurement = MeasureInputs(inputs, request, setting);
  const Session reference = inputs.source ? Session(*inputs.source) : Session(bytes);
  auto builder = std::make_unique<CandidateBuilder>(inputs, measurement, reference, setting);
  // The rewrites may have added to the sizes.
  const bool fits = SizeConflicts(structure, target, request.goal).empty();
  if (fits && request.goal.accuracy.empty()) {
    CorrectByRivals(measurement.profile, target, request.goal, setting.effort.Rivals(structure),
                    [&](const Plan& rival) { return builder->Error(rival); });
  }
  const auto build_in = [&](CandidateBuilder& shop) {
    return [&](Plan& made) {
      ApplyEdits(structure, request, made);
      shop.Verify(made);
    };
  };
  const int rounds = setting.effort.RoundsToImprove(inputs.analyzed);
  Plan plan = Decide(measurement.profile, target, request.goal, build_in(*builder), rounds);
  if (fits && (!plan.feasible() || plan.HasRaisedTensors())) {
    // A builder knows its models by their widths alone, so other ranges need another.
    auto second = std::make_unique<CandidateBuilder>(inputs, measurement, reference, setting);
    if (auto roomy = PursueWithHeadroom(measurement.profile, target, request.goal,
                                        build_in(*second), rounds)) {
      plan = std::move(*roomy);
      builder = std::move(second);
    }
  }
  plan.cached = measurement.cached;
  Files files;
  if (plan.feasible()) files = builder->Finish(plan);
  if (plan.feasible() && target.file_format == "tflite" && !files.contains("model.tflite")) {
    plan.notes.emplace_back(
        "No .tflite is written for an ONNX model: model.onnx simulates the plan.");
  }
  WarnOfSureSamples(measurement.profile, request, inputs.warnings);
  AddMessages(measurement.profile, target, inputs.warnings, plan);
  return {std::move(measurement.profile), std::move(plan), std::move(files)};
}

}  // namespace

PlanResult PlanModel(const Request& request, const Progress& progress) {
  const std::string bytes = ReadModelFile(request.model);
  if (!LooksLikeProfile(bytes)) return PlanFromModel(bytes, request, progress);
  PlanResult result{OpenProfile(bytes, request)};
  const Profile& profile = result.profile;
  const Target target = TargetOf(profile);
  Plan& plan = result.plan =
      Decide(profile, target, WithMeasuredWidths(request.goal, profile), nullptr);
  if (plan.feasible()) plan.violations = CheckPlan(profile.structure, plan, target, nullptr);
  Names warnings;
  WarnOfSureSamples(profile, request, warnings);
  AddMessages(profile, target, warnings, plan);
  return result;
}

std::map<std::string, std::string> FilesOf(const PlanResult& result) {
  auto files = result.model_files;
  files["plan.json"] = PlanJson(result.profile, result.plan);
  files["profile.json"] = WriteProfile(result.profile);
  files["report.html"] = ReportHtml(result.profile, result.plan);
  return files;
}

SweepResult SweepModel(const Request& request, Quantity size, int points,
                       const Progress& progress) {
  if (!request.goal.accuracy.empty() || request.goal.minimize || request.eval.given()) {
    throw InputError(
        "a sweep predicts the least error at each size, so it takes no accuracy limit, --minimize "
        "or --eval");
  }
  const std::string bytes = ReadModelFile(request.model);
  SweepResult result;
  if (LooksLikeProfile(bytes)) {
    result.profile = OpenProfile(bytes, request);
  } else {
    PlanningInputs inputs = Prepare(bytes, request, EffortOf(request));
    result.profile =
        MeasureInputs(inputs, request, SettingOf(inputs.target, request, progress)).profile;
  }
  const Profile& profile = result.profile;
  const Target target = TargetOf(profile);
  result.plans = Frontier(profile, target, WithMeasuredWidths(request.goal, profile), size, points,
                          SettingOf(target, request, progress).workers);
  result.plans[0].notes = profile.notes;
  result.plans[0].warnings = profile.warnings;
  return result;
}

Structure InspectModel(const Request& request) {
  const std::string bytes = ReadModelFile(request.model);
  if (LooksLikeProfile(bytes)) return OpenProfile(bytes, request).structure;
  return Prepare(bytes, request, FindEffort("fast")).analyzed.structure;
}

}  // namespace quantplan
