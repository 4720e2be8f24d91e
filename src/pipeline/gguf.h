// The steps of a plan for a GGUF model, which is never held in memory whole. The search between
// them is the same as for any model.
#pragma once

#include "src/language/language_model.h"
#include "src/pipeline/build.h"

namespace quantplan {

struct GgufInputs {
  MeasurementKey key;
  Goal goal;
  Target target;
  std::filesystem::path cache;
  gguf::File file;
  gguf::Decoder decoder;
  Structure structure;

  Workers workers;
  SampleSplit samples;
};

// Reads the model's header and runs the passes. It leaves the samples and the hashes out.
GgufInputs OpenGguf(const Request& request);
// That, and the rest.
GgufInputs PrepareGguf(const Request& request, const Workers& workers);

// Holds the lock on its part of the cache, and a reference to the inputs.
class GgufMeasurement {
 public:
  // Measures what the cache does not have yet.
  explicit GgufMeasurement(const GgufInputs& inputs);

  [[nodiscard]] const Profile& profile() const { return profile_; }
  [[nodiscard]] bool cached() const { return cached_; }

  // This must outlive it.
  [[nodiscard]] CandidateBuilder Builder() const;

  // model.gguf, which can be written after this has gone. Adds what the checker makes of the plan.
  [[nodiscard]] StreamedFiles ModelFile(Plan& plan) const;

 private:
  [[nodiscard]] gguf::StoredTensors TensorsOf(const Plan& plan) const;

  const GgufInputs& inputs_;
  TensorStore store_;
  LanguageModel model_;
  bool cached_;
  Profile profile_;
};

}  // namespace quantplan
