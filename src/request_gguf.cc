// Which of a request's options go with a GGUF model.
#include "src/base/errors.h"
#include "src/report/summary.h"
#include "src/request.h"

namespace quantplan {

void RequireFitsGguf(const Request& request) {
  const auto refuse = [](bool is_given, std::string_view flag, std::string_view reason) {
    if (is_given) throw InputError("{} does not apply to a GGUF model: {}", flag, reason);
  };
  const Target target = TargetOf(request, "gguf");
  refuse(target.file_format != "gguf", "--target " + target.name, "its target is gguf");

  const Goal& goal = request.goal;
  constexpr std::string_view kWeightsAlone = "only its weights are planned";
  refuse(!goal.activation_bits.empty(), "--activation-bits", kWeightsAlone);
  refuse(request.integer_io.has_value(), "--io", kWeightsAlone);
  refuse(goal.max_adc_bits.has_value(), "--max-adc-bits", kWeightsAlone);
  for (const Resource size : {kRam, kTraffic, kBops, kLatency}) {
    constexpr std::string_view kReason =
        "the plan decides the file's size, which --max-size limits";
    refuse(goal.sizes.contains(size), FlagOf(LimitName(size)), kReason);
    refuse(goal.minimize == size, std::format("--minimize {}", size), kReason);
  }
  refuse(request.block_size.has_value(), "--block-size", "each of its types has its own blocks");
  refuse(goal.opset != 0, "--opset", "no ONNX file is written");
  refuse(!request.shapes.empty(), "--shape", "--context sets the tokens in a window of text");
  refuse(request.data.given(), "a flag for images", "it reads text");
  refuse(request.data.sample_rate.has_value(), "--sample-rate", "it reads text");
  refuse(!request.outputs.empty(), "--outputs", "its only output is the logits");

  constexpr std::string_view kByKl = "its error is the KL divergence, which --max-kl limits";
  refuse(goal.accuracy.contains(Criterion::kDrop), "--max-drop", kByKl);
  refuse(request.labels.given(), "--labels", "the text's next token is its label");
  refuse(request.metric == Metric::kSqnr, "--metric sqnr", kByKl);
}

void RequireNothingOfGguf(const Request& request) {
  if (request.context)
    throw InputError("--context is for a GGUF model; --shape sets the input's size of any other");
  if (const Target target = TargetOf(request, "onnx"); target.file_format == "gguf") {
    throw InputError(
        "the target {} needs a GGUF model, which llama.cpp's convert_hf_to_gguf.py makes",
        target.name);
  }
}

}  // namespace quantplan
