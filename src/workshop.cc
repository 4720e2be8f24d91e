#include "src/workshop.h"

#include <numeric>

#include "src/model/onnx_file.h"
#include "src/recover/recover.h"

namespace quantplan {

Workshop::Built& Workshop::Build(const Plan& plan) {
  const auto [entry, is_new] = built_.try_emplace(plan.Bits(), plan);
  Built& built = entry->second;
  if (!is_new) return built;
  const Subject& subject = study_.subject;
  const auto rounded = Recover(subject, measurement_, study_.calibration, setting_, built.plan);
  built.parameters =
      CollectParameters(subject.model, subject.structure, built.plan, setting_.target, rounded);
  built.onnx = WriteOnnx(ToQdq(subject.model, subject.structure, built.plan, built.parameters));
  return built;
}

double Workshop::Error(const Plan& plan) {
  const Session quantized(Build(plan).onnx);
  const Samples& check = study_.calibration.check;
  const Samples fit = study_.calibration.fit.First(3 * check.size());
  std::vector<double> errors(check.size() + fit.size());
  setting_.workers.For(static_cast<int>(errors.size()), [&](int i) {
    const Tensors feed = i < check.size() ? check[i] : fit[i - check.size()];
    errors[i] = measurement_.scorer.Error(reference_.Run(feed), quantized.Run(feed));
  });
  return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
}

void Workshop::Verify(Plan& plan) {
  Built& built = Build(plan);
  if (!built.plan.measured) {
    built.plan.measured =
        MeasureAccuracy(reference_, Session(built.onnx), measurement_.scorer, study_.verification,
                        study_.labels, study_.verified_on != "eval", setting_.workers);
  }
  // The errors stay the plan's own: the profile may have been corrected since the build.
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const double error = plan.weights[w].error;
    (plan.weights[w] = built.plan.weights[w]).error = error;
  }
  plan.grids = built.plan.grids;
  plan.notes = built.plan.notes;
  plan.measured = built.plan.measured;
  plan.measured_on = study_.verified_on;
}

std::map<std::string, std::string> Workshop::Files(const Plan& plan) {
  const Built& built = Build(plan);
  const Subject& subject = study_.subject;
  std::map<std::string, std::string> files = {
      {"model.onnx", built.onnx},
      {"weights.npz", WeightsNpz(subject.structure, plan, built.parameters)}};
  if (setting_.target.writes_packed_weights) {
    files["weights.bin"] = PackedWeights(subject.model, subject.structure, plan, built.parameters);
  }
  return files;
}

}  // namespace quantplan
