#include "src/quantplan.h"

#include <algorithm>
#include <thread>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/export/check.h"
#include "src/pipeline/file_limits.h"
#include "src/pipeline/gguf.h"
#include "src/pipeline/measure.h"
#include "src/pipeline/score_search.h"
#include "src/pipeline/search.h"
#include "src/pipeline/write.h"
#include "src/plan/frontier.h"
#include "src/plan/planner.h"
#include "src/report/report.h"

namespace quantplan {
namespace {

std::string ReadModelFile(const InputFile& file) {
  std::error_code unreadable;
  const uintmax_t size = std::filesystem::file_size(file.path, unreadable);
  if (unreadable) throw InputError("cannot read {}: {}", file.label, unreadable.message());
  if (size > kLargestModelFile) throw InputError("{} is larger than 2 GiB", file.label);
  return ReadFile(file.path);
}

Workers WorkersOf(const Request& request, const Progress& progress) {
  const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return {request.threads > 0 ? request.threads : cores, progress};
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
  if (request.score)
    throw InputError("a profile has no weights to run, so --score needs the model");
  RequireMeasuredAs(request, profile.key);
  if (profile.key.data_hash.empty() && !request.goal.accuracy.empty()) {
    throw InputError(
        "an accuracy limit needs real samples, and the profile was measured without --calib");
  }
  return profile;
}

// Unless they are asked for, the widths are those that the profile was measured for.
Goal WithMeasuredWidths(Goal goal, const Profile& profile) {
  if (goal.weight_bits.empty()) goal.weight_bits = profile.key.weight_bits;
  if (goal.activation_bits.empty()) goal.activation_bits = profile.key.activation_bits;
  goal.integer_io = profile.key.integer_io;
  return goal;
}

// A size that no widths can meet is refused before the work of measuring.
Plan EarlyRefusal(const Structure& structure, const Target& target, const Goal& goal) {
  return {.target = target.name, .conflicts = SizeConflicts(structure, target, goal)};
}

void RequireWholeScore(const Request& request) {
  if (request.score && !request.goal.min_score)
    throw InputError("--score needs --min-score, the least that it may give");
  if (!request.score && request.goal.min_score)
    throw InputError("--min-score needs --score, the command that gives the score");
}

// Scores the float model. That comes before any measuring, so a command that fails does so at once.
Scoring StartScoring(const Request& request, const Workers& workers) {
  if (!request.score) return {};
  workers.Report("Scoring the float model", 0, 1);
  const double of_float = request.score(request.model.path);
  workers.Report("Scoring the float model", 1, 1);
  return {.of_float = of_float, .workers = workers};
}

Candidate Search(const Profile& profile, const Target& target, const Goal& goal,
                 const CandidateBuilder& builder, const Scoring& scoring) {
  if (goal.min_score) return SearchByScore(profile, target, goal, builder, scoring);
  return SearchPlans(profile, target, goal, builder);
}

PlanResult PlanFromGguf(const GgufInputs& inputs, const Request& request) {
  const Plan refusal = EarlyRefusal(inputs.structure, inputs.target, inputs.goal);
  if (!refusal.feasible()) return {{inputs.key}, refusal};

  Scoring scoring = StartScoring(request, inputs.workers);
  GgufMeasurement measurement(inputs);
  const Profile& profile = measurement.profile();
  scoring.judge = [&](Candidate candidate) {
    const ScratchFolder scratch;
    WriteTogether(scratch / "candidate", {}, measurement.ModelFile(candidate.plan));
    return request.score(scratch / "candidate/model.gguf");
  };
  Plan plan = Search(profile, inputs.target, inputs.goal, measurement.Builder(), scoring).plan;
  StreamedFiles files;
  if (plan.feasible()) files = measurement.ModelFile(plan);

  plan.cached = measurement.cached();
  plan.warnings.insert(plan.warnings.begin(), inputs.samples.warnings.begin(),
                       inputs.samples.warnings.end());
  AddMessages(profile, inputs.target, plan);
  return {profile, std::move(plan), {}, std::move(files)};
}

Candidate ChoosePlan(const PlanningInputs& inputs, const Measurement& measurement,
                     const Scoring& scoring) {
  const Evaluator evaluator(inputs, measurement);
  return Search(measurement.profile, inputs.target, inputs.goal,
                CandidateBuilder{inputs, measurement, evaluator}, scoring);
}

// Limits on flash and RAM together suggest a board, which needs several times what these count.
void SayIfNoBoardIsNamed(const Request& request, const Target& target, Plan& plan) {
  if (request.target || request.target_file.given()) return;
  if (!request.goal.sizes.contains(kFlash) || !request.goal.sizes.contains(kRam)) return;
  plan.notes.push_back(
      std::format("The target is {}, whose flash and RAM count only constants and tensors. For a "
                  "microcontroller's file and arena, give --target tflite-micro.",
                  target.name));
}

PlanResult PlanFromModel(PlanningInputs inputs, const Request& request) {
  const Plan refusal = EarlyRefusal(inputs.analyzed.structure, inputs.target, inputs.goal);
  if (!refusal.feasible()) return {{inputs.key}, refusal};

  Scoring scoring = StartScoring(request, inputs.workers);
  Measurement measurement = MeasureOrRecall(inputs);
  const Profile& profile = measurement.profile;
  scoring.judge = [&](const Candidate& candidate) {
    const ScratchFolder scratch;
    WriteTogether(scratch / "candidate", RunnableFiles(inputs, profile, candidate));
    return request.score(scratch / "candidate" /
                         (inputs.blueprint ? "model.tflite" : "model.onnx"));
  };
  Candidate chosen = ChoosePlan(inputs, measurement, scoring);
  measurement.rounded.clear();  // The candidate has its own, and writing needs the room.
  Files files;
  if (chosen.plan.feasible()) files = WriteModel(inputs, profile, chosen);

  Plan& plan = chosen.plan;
  plan.cached = measurement.cached;
  plan.warnings.insert(plan.warnings.begin(), inputs.warnings.begin(), inputs.warnings.end());
  if (inputs.samples.like_calibration) WarnOfSureSamples(profile, inputs.goal, plan);
  AddMessages(profile, inputs.target, plan);
  SayIfNoBoardIsNamed(request, inputs.target, plan);
  return {profile, std::move(plan), std::move(files)};
}

PlanResult PlanFromProfile(Profile profile, const Goal& goal) {
  const Target target = TargetOf(profile.key);
  Plan plan = SearchPlans(profile, target, WithMeasuredWidths(goal, profile), std::nullopt).plan;
  if (plan.feasible()) plan.violations = CheckPlan(profile.structure, plan, target, nullptr);
  WarnOfSureSamples(profile, goal, plan);
  AddMessages(profile, target, plan);
  return {std::move(profile), std::move(plan)};
}

Profile ProfileOf(const Request& request, const Workers& workers) {
  if (gguf::IsGguf(request.model.path))
    return GgufMeasurement(PrepareGguf(request, workers)).profile();
  const std::string bytes = ReadModelFile(request.model);
  if (LooksLikeProfile(bytes)) return OpenProfile(bytes, request);
  PlanningInputs inputs = Prepare(bytes, request, workers);
  return MeasureOrRecall(inputs).profile;
}

// Drops a sweep's plans whose predicted size or time is over its limit. If that is all of them, one
// refusal takes their place.
void KeepWithinFileLimits(const Profile& profile, const Target& target, const Goal& goal,
                          std::vector<Plan>& plans) {
  FileLimits limits(profile, target, goal, nullptr, nullptr);
  std::map<std::string, Conflict> nearest;
  std::erase_if(plans, [&](const Plan& plan) {
    const std::vector<Conflict> conflicts = limits.Enforce(plan);
    for (const Conflict& conflict : conflicts) {
      Conflict& known = nearest.try_emplace(conflict.limit, conflict).first->second;
      if (conflict.nearest < known.nearest) known = conflict;
    }
    return !conflicts.empty();
  });
  if (!plans.empty()) return;
  plans.push_back({.target = target.name});
  for (const auto& [limit, conflict] : nearest) plans[0].conflicts.push_back(conflict);
}

}  // namespace

PlanResult PlanModel(const Request& request, const Progress& progress) {
  RequireWholeScore(request);
  if (gguf::IsGguf(request.model.path))
    return PlanFromGguf(PrepareGguf(request, WorkersOf(request, progress)), request);
  std::string bytes = ReadModelFile(request.model);
  if (LooksLikeProfile(bytes)) return PlanFromProfile(OpenProfile(bytes, request), request.goal);
  return PlanFromModel(Prepare(std::move(bytes), request, WorkersOf(request, progress)), request);
}

Files FilesOf(const PlanResult& result) {
  auto files = result.model_files;
  files["plan.json"] = PlanJson(result.profile, result.plan);
  files["profile.json"] = WriteProfile(result.profile);
  files["report.html"] = ReportHtml(result.profile, result.plan);
  return files;
}

SweepResult SweepModel(const Request& request, Resource size, int points,
                       const Progress& progress) {
  if (request.goal.LimitsAccuracy() || request.score || request.goal.minimize ||
      request.eval.given()) {
    throw InputError(
        "a sweep predicts the least error at each size, so it takes no accuracy limit, --minimize "
        "or --eval");
  }
  SweepResult result{ProfileOf(request, WorkersOf(request, progress))};
  const Profile& profile = result.profile;
  const Target target = TargetOf(profile.key);
  result.plans = Frontier(profile, target, WithMeasuredWidths(request.goal, profile), size, points,
                          WorkersOf(request, progress));
  if (result.plans[0].feasible()) KeepWithinFileLimits(profile, target, request.goal, result.plans);
  result.plans[0].notes = profile.notes;
  Names& warnings = result.plans[0].warnings;
  warnings = profile.first_warnings;
  warnings.insert(warnings.end(), profile.warnings.begin(), profile.warnings.end());
  return result;
}

Structure InspectModel(const Request& request) {
  if (gguf::IsGguf(request.model.path)) return OpenGguf(request).structure;
  const std::string bytes = ReadModelFile(request.model);
  if (LooksLikeProfile(bytes)) return OpenProfile(bytes, request).structure;
  return Prepare(bytes, request, WorkersOf(request, {})).analyzed.structure;
}

}  // namespace quantplan
