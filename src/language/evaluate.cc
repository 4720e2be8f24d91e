#include "src/language/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/language/head.h"
#include "src/language/input_rounding.h"
#include "src/language/measure.h"
#include "src/language/stage.h"

namespace quantplan {
namespace {

// The head's input for each token.
Matrix RunToHead(const LanguageModel& model, const gguf::StoredTensors& tensors,
                 const Tokens& tokens, LayerInputs inputs, std::string_view title) {
  const gguf::Decoder& decoder = model.decoder;
  const auto stages = static_cast<int>(decoder.stages.size());
  Matrix stream = Embed(tensors.at(decoder.table), tokens);
  for (int stage = 0; stage < stages; ++stage) {
    model.workers.Report(title, stage, stages);
    RunStage(decoder, decoder.stages[stage], tensors, model.workers, stream, inputs);
  }
  model.workers.Report(title, stages, stages);
  if (inputs == LayerInputs::kRounded)
    RoundInputs(tensors.at(decoder.head).block_size(), stream.values);
  return stream;
}

// The same for the float model, which every plan is compared with.
Matrix FloatRunToHead(const LanguageModel& model, const Tokens& tokens) {
  const std::string hash = HashBytes(Tensor::Int64s(tokens).bytes());
  const std::string entry = "reference." + hash.substr(hash.find(':') + 1);
  if (!model.store.Has(entry)) {
    const Matrix hidden = RunToHead(model, model.file.tensors(), tokens, LayerInputs::kFloat,
                                    "Running the reference");
    model.store.WriteValues(entry, hidden.values);
  }
  return model.store.ReadMatrix(entry, model.decoder.width);
}

using WindowScores = std::vector<std::vector<TokenScore>>;

// The quantized model's run with one kind of input.
struct QuantizedRun {
  Matrix hidden;
  WindowScores scores;
};

// A window's last token has no next one to predict.
void ScoreWindow(const LanguageModel& model, const gguf::StoredTensor& head, const Tokens& tokens,
                 const Matrix& float_hidden, int window, std::span<QuantizedRun> runs) {
  const int64_t context = model.decoder.context;
  const int64_t last = (window + 1) * context - 1;
  for (int64_t first = window * context + context / 2; first < last; first += kTokensAtHead) {
    const int64_t count = std::min(kTokensAtHead, last - first);
    const Matrix want =
        Logits(model.tensor(model.decoder.head), float_hidden.View().Rows(first, count));
    for (auto& [hidden, scores] : runs) {
      const Matrix got = Logits(head, hidden.View().Rows(first, count));
      for (int64_t t = 0; t < count; ++t)
        scores[window].push_back(ScoreToken(want.Row(t), got.Row(t), tokens[first + t + 1]));
    }
  }
}

// Tokens of one window are not independent, so a window is one sample.
Accuracy Summarize(const WindowScores& windows, const Outputs& outputs,
                   const Inference& inference) {
  std::vector<Score> scores;
  const double share = 1 / static_cast<double>(windows[0].size());
  double surprise = 0, float_surprise = 0;
  for (const std::vector<TokenScore>& window : windows) {
    Score& score = scores.emplace_back(Score{.noise = {0}, .signal = {0}});
    for (const TokenScore& token : window) {
      score.noise[0] += token.noise;
      score.signal[0] += token.signal;
      score.kl += share * token.kl;
      if (!token.agrees) score.disagreement += share;
      surprise += token.surprise;
      float_surprise += token.float_surprise;
    }
  }
  Accuracy accuracy = InferAccuracy(scores, Scorer(outputs, Metric::kKl, {}), inference);
  accuracy.tokens = std::ssize(windows) * std::ssize(windows[0]);
  accuracy.perplexity = std::exp(surprise / static_cast<double>(accuracy.tokens));
  accuracy.float_perplexity = std::exp(float_surprise / static_cast<double>(accuracy.tokens));
  return accuracy;
}

}  // namespace

Accuracy EvaluateOnText(const LanguageModel& model, const gguf::StoredTensors& tensors,
                        const Samples& windows, const Inference& inference) {
  const gguf::Decoder& decoder = model.decoder;
  const Tokens tokens = TokensOf(windows);
  const Matrix float_hidden = FloatRunToHead(model, tokens);
  const auto run = [&](LayerInputs inputs, std::string_view title) {
    return QuantizedRun{RunToHead(model, tensors, tokens, inputs, title),
                        WindowScores(windows.size())};
  };
  std::array runs = {run(LayerInputs::kFloat, "Verifying"),
                     run(LayerInputs::kRounded, "Verifying with 8-bit inputs")};
  model.workers.For("Comparing predictions", windows.size(), [&](int window) {
    ScoreWindow(model, tensors.at(decoder.head), tokens, float_hidden, window, runs);
  });

  Accuracy accuracy = Summarize(runs[0].scores, LogitOutputs(decoder), inference);
  const Accuracy rounded = Summarize(runs[1].scores, LogitOutputs(decoder), inference);
  accuracy.kl_with_8_bit_inputs = rounded.kl->value;
  const auto cover = [](Estimate& own, const Estimate& other) {
    own.bound = std::max(own.bound, other.bound);
  };
  cover(*accuracy.kl, *rounded.kl);
  cover(*accuracy.disagreement, *rounded.disagreement);
  cover(accuracy.noise[0].second, rounded.noise[0].second);
  return accuracy;
}

}  // namespace quantplan
