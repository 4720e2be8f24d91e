#include "src/quantplan.h"

#include <omp.h>

#include <algorithm>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/export/export.h"
#include "src/model/onnx_file.h"
#include "src/plan/frontier.h"
#include "src/recover/recover.h"
#include "src/study.h"
#include "src/verify.h"

namespace quantplan {
namespace {

constexpr uintmax_t kLargestModel = (uintmax_t{1} << 31) - 1;  // Protocol Buffers' limit.

std::string ReadModelFile(const InputFile& file) {
  std::error_code unreadable;
  const uintmax_t size = std::filesystem::file_size(file.path, unreadable);
  if (unreadable) throw InputError("cannot read {}: {}", file.label, unreadable.message());
  if (size > kLargestModel) throw InputError("{} is larger than 2 GiB", file.label);
  return ReadFile(file.path);
}

Setting SettingOf(const Request& request, const Progress& progress) {
  return {FindTarget(request.target.value_or("onnx")),
          FindEffort(request.effort.value_or("normal")),
          request.seed.value_or(0),
          {request.threads > 0 ? request.threads : omp_get_num_procs(), progress}};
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
  require(request.target.value_or(profile.target) == profile.target, "--target", profile.target);
  require(request.effort.value_or(profile.effort) == profile.effort, "--effort", profile.effort);
  require(request.seed.value_or(profile.seed) == profile.seed, "--seed", profile.seed);
  require(request.metric.value_or(profile.metric) == profile.metric, "--metric",
          profile.metric == Metric::kKl ? "kl" : "sqnr");
  require(SignPins(request.goal) == profile.sign_pins,
          "these pins of a sign:", profile.sign_pins.empty() ? "none" : Join(profile.sign_pins));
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
Plan Decide(const Profile& profile, const Target& target, const Goal& goal, const Build& build) {
  const Planner planner(profile, target, goal);
  Plan refusal{.target = target.name, .conflicts = SizeConflicts(profile.structure, target, goal)};
  if (!refusal.feasible()) return refusal;
  Verdict verdict = Pursue(planner, profile.conversion, build);
  if (verdict.met) {
    planner.AddPrices(verdict.plan, verdict.binding);
    return std::move(verdict.plan);
  }
  refusal.conflicts = Missed(goal, profile.conversion, verdict.plan);
  for (const auto& [size, amount] : goal.sizes) {
    Goal without = goal;
    without.sizes.erase(size);
    without.minimize = size;
    const Verdict other = Pursue(Planner(profile, target, without), profile.conversion, build);
    const double asked = planner.caps().at(size);
    if (other.met && other.plan.totals.at(size) > asked)
      refusal.conflicts.push_back({"max_" + NameOf(size), asked, other.plan.totals.at(size)});
  }
  return refusal;
}

void AddMessages(const Profile& profile, const Names& warnings, Plan& plan) {
  plan.notes.insert(plan.notes.begin(), profile.notes.begin(), profile.notes.end());
  plan.warnings = warnings;
  if (plan.target == "onnx" && std::ranges::count(plan.weights, 4, &WeightPlan::bits) > 0) {
    plan.notes.emplace_back(
        "ONNX Runtime computes layers with 4-bit weights in float. For speed rather than size, "
        "pass --weight-bits 8.");
  }
}

void WarnOfSureSamples(const Profile& profile, const Request& request, Names& warnings) {
  if (profile.temperature == 1 || !request.goal.NeedsClasses() || request.eval.given()) return;
  warnings.emplace_back(
      "the model is almost sure of every calibration sample, as of those it was trained on, and "
      "that hides error. "
      "KL was held to softened probabilities instead. Give unseen samples with --eval.");
}

PlanResult PlanFromModel(const std::string& bytes, const Request& request, const Setting& setting) {
  Study study = OpenStudy(bytes, request, setting.effort);
  const Subject& subject = study.subject;
  const Structure& structure = subject.structure;
  if (auto conflicts = SizeConflicts(structure, setting.target, request.goal); !conflicts.empty()) {
    return {{.model_hash = HashFile(request.model.path)},
            {.target = setting.target.name, .conflicts = std::move(conflicts)}};
  }
  Measurement measurement = MeasureStudy(study, request, setting);

  struct Built {
    Plan plan;
    Parameters parameters;
    std::string onnx;
  };
  std::map<std::vector<int>, Built> built;
  const Session reference(bytes);
  const Build build = [&](Plan& plan) {
    Built& entry = built[plan.Bits()];
    if (entry.onnx.empty()) {
      const auto rounded = Recover(subject, measurement, study.calibration, setting, plan);
      entry.parameters = CollectParameters(subject.model, structure, plan, setting.target, rounded);
      entry.onnx = WriteOnnx(ToQdq(subject.model, structure, plan, entry.parameters));
      plan.measured =
          MeasureAccuracy(reference, Session(entry.onnx), measurement.scorer, study.verification,
                          study.labels, !request.eval.given(), setting.workers);
      plan.measured_on = study.verified_on;
      entry.plan = plan;
    }
    plan = entry.plan;
  };
  Plan plan = Decide(measurement.profile, setting.target, request.goal, build);
  WarnOfSureSamples(measurement.profile, request, study.warnings);
  AddMessages(measurement.profile, study.warnings, plan);

  std::map<std::string, std::string> files;
  if (plan.feasible()) {
    Built& chosen = built.at(plan.Bits());
    files = {{"model.onnx", std::move(chosen.onnx)},
             {"weights.npz", WeightsNpz(structure, plan, chosen.parameters)}};
    if (setting.target.writes_packed_weights)
      files["weights.bin"] = PackedWeights(subject.model, structure, plan, chosen.parameters);
  }
  return {std::move(measurement.profile), std::move(plan), std::move(files)};
}

}  // namespace

PlanResult PlanModel(const Request& request, const Progress& progress) {
  const std::string bytes = ReadModelFile(request.model);
  if (!LooksLikeProfile(bytes)) return PlanFromModel(bytes, request, SettingOf(request, progress));
  PlanResult result{OpenProfile(bytes, request)};
  const Profile& profile = result.profile;
  result.plan = Decide(profile, FindTarget(profile.target),
                       WithMeasuredWidths(request.goal, profile), nullptr);
  Names warnings = profile.warnings;
  WarnOfSureSamples(profile, request, warnings);
  AddMessages(profile, warnings, result.plan);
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
  const Setting setting = SettingOf(request, progress);
  SweepResult result;
  if (LooksLikeProfile(bytes)) {
    result.profile = OpenProfile(bytes, request);
  } else {
    Study study = OpenStudy(bytes, request, setting.effort);
    result.profile = MeasureStudy(study, request, setting).profile;
  }
  const Profile& profile = result.profile;
  result.plans = Frontier(profile, FindTarget(profile.target),
                          WithMeasuredWidths(request.goal, profile), size, points, setting.workers);
  result.plans[0].notes = profile.notes;
  result.plans[0].warnings = profile.warnings;
  return result;
}

Structure InspectModel(const Request& request) {
  const std::string bytes = ReadModelFile(request.model);
  if (LooksLikeProfile(bytes)) return OpenProfile(bytes, request).structure;
  return OpenStudy(bytes, request, FindEffort("fast")).subject.structure;
}

}  // namespace quantplan
