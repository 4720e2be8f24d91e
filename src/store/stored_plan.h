// The files in which a plan is kept, written and read back.
#pragma once

#include <filesystem>

#include "src/export/parameters.h"

namespace quantplan {

using Files = std::map<std::string, std::string>;

// The quantized ONNX model, and the packed weights if the target has them.
Files ModelFiles(const Model& model, const Profile& profile, const Plan& plan,
                 const Parameters& parameters, const Target& target);

// The integers and biases, the rest of the model that they go into, and the scales that they are
// for. With a profile's structure, that is all that the quantized model is made of. A TFLite
// file also needs its source, so those among `written` are kept whole.
std::string WeightsNpz(const Model& model, const Profile& profile, const Plan& plan,
                       const Parameters& parameters, const Files& written = {});

struct StoredPlan {
  Profile profile;
  Target target;
  Plan verified;  // Its widths and scales, as they were when the model was measured.
  Plan plan;      // The same from plan.json, which the user may have edited.
  Names edited;   // The tensors in which they differ.
  Parameters parameters;
  Model model;  // After its rewrites, with the weights and biases that the integers stand for.
  std::string tflite;
  std::string compiled;  // What Vela made of that, if it ran.
  std::string program;   // The text of program.gp. Early plans lack it.
};

// Reads what `plan -o` wrote. Throws InputError if a file is missing or damaged, or if they belong
// to different models.
StoredPlan ReadStoredPlan(const std::filesystem::path& folder);

}  // namespace quantplan
