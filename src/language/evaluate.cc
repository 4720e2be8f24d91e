#include "src/language/evaluate.h"

#include <algorithm>
#include <cmath>

#include "src/language/head.h"
#include "src/language/input_rounding.h"
#include "src/language/measure.h"
#include "src/language/stage.h"

namespace quantplan {
namespace {

// The head's input for each token.
Matrix RunToHead(const LanguageModel& model, const gguf::StoredTensors& tensors,
                 const Tokens& tokens, std::string_view title) {
  const gguf::Decoder& decoder = model.decoder;
  const auto stages = static_cast<int>(decoder.stages.size());
  Matrix stream = Embed(tensors.at(decoder.table), tokens);
  for (int stage = 0; stage < stages; ++stage) {
    model.workers.Report(title, stage, stages);
    RunStage(decoder, decoder.stages[stage], tensors, model.workers, stream);
  }
  model.workers.Report(title, stages, stages);
  RoundInputs(tensors.at(decoder.head).block_size(), stream.values);
  return stream;
}

// The same for the float model, which every plan is compared with.
Matrix FloatRunToHead(const LanguageModel& model, const Tokens& tokens) {
  const std::string hash = HashBytes(Tensor::Int64s(tokens).bytes());
  const std::string entry = "reference." + hash.substr(hash.find(':') + 1);
  if (!model.store.Has(entry)) {
    const Matrix hidden = RunToHead(model, model.file.tensors(), tokens, "Verifying, in float");
    model.store.WriteValues(entry, hidden.values);
  }
  return model.store.ReadMatrix(entry, model.decoder.width);
}

// A window's last token has no next one to predict.
std::vector<TokenScore> ScoreWindow(const gguf::StoredTensor& float_head, MatrixView float_hidden,
                                    const gguf::StoredTensor& head, MatrixView hidden,
                                    std::span<const int64_t> tokens) {
  std::vector<TokenScore> scores;
  const int64_t last = hidden.rows - 1;
  for (int64_t first = hidden.rows / 2; first < last; first += kTokensAtHead) {
    const int64_t count = std::min(kTokensAtHead, last - first);
    const Matrix want = Logits(float_head, float_hidden.Rows(first, count));
    const Matrix got = Logits(head, hidden.Rows(first, count));
    for (int64_t t = 0; t < count; ++t)
      scores.push_back(ScoreToken(want.Row(t), got.Row(t), tokens[first + t + 1]));
  }
  return scores;
}

// Tokens of one window are not independent, so a window is one sample.
Accuracy Summarize(const std::vector<std::vector<TokenScore>>& windows, const Outputs& outputs,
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
  const Matrix hidden = RunToHead(model, tensors, tokens, "Verifying");
  std::vector<std::vector<TokenScore>> scores(windows.size());
  model.workers.For("Comparing predictions", windows.size(), [&](int window) {
    const int64_t first = window * decoder.context;
    scores[window] =
        ScoreWindow(model.tensor(decoder.head), float_hidden.View().Rows(first, decoder.context),
                    tensors.at(decoder.head), hidden.View().Rows(first, decoder.context),
                    std::span(tokens).subspan(first));
  });
  return Summarize(scores, LogitOutputs(decoder), inference);
}

}  // namespace quantplan
