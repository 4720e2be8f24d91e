// Two sweeps. The first goes forward, and stores the residual stream at each stage's input. The
// head then draws a cotangent for each token. The second sweep takes that backward: it runs each
// stage again from its stored input, with its adjoint, and prices the stage's matrices. The table
// and the head come last, since a tied table needs both ends of the sweep.
//
// Each step ends by storing what the next one starts from. That is all that a run needs to go on.
#include "src/language/measure.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "src/language/head.h"
#include "src/language/price_matrix.h"
#include "src/language/stage.h"
#include "src/measure/fit_errors.h"
#include "src/measure/scorer.h"

namespace quantplan {
namespace {

// The first tokens of a window have little context, unlike nearly all that a model reads. So the
// first sixteenth gets no cotangent. It still matters through the attention of the later tokens.
constexpr int64_t kLeadInDivisor = 16;
// The logits of so many tokens relate KL to the other measures of error.
constexpr int64_t kConversionRows = 64;

// Both are at the input of a stage. That after the last stage is the head's.
std::string StreamEntry(int stage) { return std::format("stream.{}", stage); }
std::string GradientEntry(int stage) { return std::format("gradient.{}", stage); }
std::string ErrorsEntry(const std::string& weight) { return weight + ".errors"; }
constexpr const char* kTokenSquaresEntry = "head.token_squares";
constexpr const char* kRowSquaresEntry = "head.row_squares";
constexpr const char* kConversionEntry = "conversion";  // The last to be written.

class BlockSweeps {
 public:
  BlockSweeps(const LanguageModel& model, const Calibration& calibration, unsigned seed)
      : model_(model),
        decoder_(model.decoder),
        store_(model.store),
        stages_(static_cast<int>(decoder_.stages.size())),
        fit_windows_(calibration.fit.size()),
        windows_(fit_windows_ + calibration.check.size()),
        tokens_(TokensOf(calibration.fit)),
        seed_(seed) {
    std::ranges::copy(TokensOf(calibration.check), std::back_inserter(tokens_));
  }

  void Run() const {
    if (!store_.Has(GradientEntry(stages_))) {
      SweepForward();
      DrawCotangents();
    }
    SweepBackward();
    PriceTables();
    store_.WriteValues(kConversionEntry, std::array{MeasureConversion()});
    for (const std::string& entry :
         {GradientEntry(0), GradientEntry(stages_), StreamEntry(stages_)})
      store_.Remove(entry);
  }

 private:
  void SweepForward() const {
    int stage = 0;
    while (stage < stages_ && store_.Has(StreamEntry(stage + 1))) ++stage;
    Matrix stream = InputOf(stage);
    for (; stage < stages_; ++stage) {
      model_.workers.Report("Running the float model", stage, stages_);
      RunStage(decoder_, decoder_.stages[stage], model_.file.tensors(), model_.workers, stream);
      store_.WriteValues(StreamEntry(stage + 1), stream.values);
    }
    model_.workers.Report("Running the float model", stages_, stages_);
  }

  void DrawCotangents() const {
    const gguf::StoredTensor& head = model_.tensor(decoder_.head);
    const Matrix hidden = InputOf(stages_);
    const int64_t lead_in = decoder_.context / kLeadInDivisor;
    const double share = 1 / static_cast<double>(decoder_.context - lead_in);
    const int64_t batches = (hidden.rows - 1) / kTokensAtHead + 1;
    Matrix gradient(hidden.rows, hidden.columns), row_squares(batches, head.rows());
    std::vector<float> token_squares(hidden.rows);
    model_.workers.For("Predicting tokens", static_cast<int>(batches), [&](int batch) {
      const int64_t first = batch * kTokensAtHead;
      const int64_t count = std::min(kTokensAtHead, hidden.rows - first);
      Matrix logits = Logits(head, hidden.View().Rows(first, count));
      std::seed_seq seeds{seed_, static_cast<unsigned>(batch)};
      std::mt19937 random(seeds);
      for (int64_t t = 0; t < count; ++t) {
        const std::span<float> v = logits.Row(t);
        DrawCotangent((first + t) % decoder_.context < lead_in ? 0 : share, random, v);
        token_squares[first + t] = Dot(v, v);
        for (int64_t row = 0; row < logits.columns; ++row)
          row_squares(batch, row) += v[row] * v[row];
      }
      AddHeadGradient(head, logits, gradient.View().Rows(first, count));
    });
    for (int64_t batch = 1; batch < batches; ++batch)
      AddTo(row_squares.Row(0), row_squares.Row(batch));
    store_.WriteValues(kRowSquaresEntry, row_squares.Row(0));
    store_.WriteValues(kTokenSquaresEntry, token_squares);
    store_.WriteValues(GradientEntry(stages_), gradient.values);
  }

  void SweepBackward() const {
    int done_from = 0;
    while (!store_.Has(GradientEntry(done_from))) ++done_from;
    Matrix gradient = store_.ReadMatrix(GradientEntry(done_from), decoder_.width);
    for (int stage = done_from - 1; stage >= 0; --stage) {
      model_.workers.Report("Measuring blocks", stages_ - 1 - stage, stages_);
      const std::vector<Node>& layers = decoder_.stages[stage].layers;
      std::vector<WeightStatistics> statistics = TakeBack(stage, gradient);
      model_.workers.For(static_cast<int>(layers.size()), [&](int i) {
        // The last layers are the largest, and should start first.
        const size_t layer = layers.size() - 1 - i;
        Price(layers[layer].inputs[1], std::move(statistics[layer]));
      });
      store_.WriteValues(GradientEntry(stage), gradient.values);
      store_.Remove(StreamEntry(stage));
      if (stage + 1 < stages_) store_.Remove(GradientEntry(stage + 1));
    }
    model_.workers.Report("Measuring blocks", stages_, stages_);
  }

  // Replaces the gradient at a stage's output by that at its input. Each layer adds up the windows
  // in their order, so the sums do not depend on the number of threads.
  std::vector<WeightStatistics> TakeBack(int index, Matrix& gradient) const {
    const gguf::Stage& stage = decoder_.stages[index];
    const Matrix stream = InputOf(index);
    const StageGradients gradients(decoder_, stage, model_.file.tensors());
    std::vector<WeightStatistics> statistics;
    statistics.reserve(stage.layers.size());
    for (const Node& layer : stage.layers) statistics.push_back(NewStatistics(layer.inputs[1]));

    const int held = 2 * model_.workers.threads;
    for (int first = 0; first < windows_; first += held) {
      std::vector<StageGradients::Run> runs(std::min(held, windows_ - first));
      model_.workers.For(static_cast<int>(runs.size()), [&](int i) {
        const MatrixView own = Window(gradient, first + i);
        runs[i] = gradients.Take(Window(stream, first + i), own);
        std::ranges::copy(runs[i].gradients.at(stage.input).floats(), own.data);
      });
      model_.workers.For(static_cast<int>(stage.layers.size()), [&](int i) {
        const size_t l = stage.layers.size() - 1 - i;
        const Node& layer = stage.layers[l];
        for (int window = first; const auto& [values, at] : runs) {
          statistics[l].AddLayer(ViewOf(values.at(layer.inputs[1])),
                                 ViewOf(values.at(layer.inputs[0])),
                                 ViewOf(at.at(layer.outputs[0])), RoleOf(window++));
        }
      });
    }
    return statistics;
  }

  void PriceTables() const {
    const bool is_tied = decoder_.table == decoder_.head;
    WeightStatistics head = NewStatistics(decoder_.head);
    AddHeadUse(head);
    if (is_tied) AddLookupUse(head);
    Price(decoder_.head, std::move(head));
    if (is_tied) return;
    WeightStatistics table = NewStatistics(decoder_.table);
    AddLookupUse(table);
    for (const int64_t token : tokens_) ++table.row_weights[token];
    Price(decoder_.table, std::move(table));
  }

  void AddHeadUse(WeightStatistics& statistics) const {
    const Matrix hidden = InputOf(stages_);
    const Matrix gradient = store_.ReadMatrix(GradientEntry(stages_), decoder_.width);
    const auto squares = store_.ReadValues<std::vector<float>>(kTokenSquaresEntry);
    for (int window = 0; window < windows_; ++window) {
      statistics.AddHead(Window(hidden, window), Window(gradient, window),
                         std::span(squares).subspan(window * decoder_.context, decoder_.context),
                         RoleOf(window));
    }
    statistics.row_weights = store_.ReadValues<std::vector<float>>(kRowSquaresEntry);
  }

  void AddLookupUse(WeightStatistics& statistics) const {
    const Matrix gradient = store_.ReadMatrix(GradientEntry(0), decoder_.width);
    for (int window = 0; window < windows_; ++window) {
      statistics.AddLookup(std::span(tokens_).subspan(window * decoder_.context, decoder_.context),
                           Window(gradient, window), RoleOf(window));
    }
  }

  void Price(const std::string& weight, WeightStatistics statistics) const {
    PricedMatrix priced;
    const gguf::StoredTensor& tensor = model_.tensor(weight);
    if (!BlockFormatsFor(tensor.columns()).empty())
      priced = PriceMatrix(tensor, std::move(statistics));
    for (double& error : priced.errors) error /= windows_ - fit_windows_;
    StoreCurvature(weight, std::move(priced.curvature), store_);
    store_.WriteValues(ErrorsEntry(weight), priced.errors);
  }

  [[nodiscard]] Conversion MeasureConversion() const {
    const Matrix hidden = InputOf(stages_);
    Matrix some(kConversionRows, hidden.columns);
    std::mt19937 random(seed_);
    for (int64_t t = 0; t < some.rows; ++t)
      AddTo(some.Row(t), hidden.Row(static_cast<int64_t>(random()) % hidden.rows));
    const Matrix logits = Logits(model_.tensor(decoder_.head), some.View());
    OutputStatistics statistics;
    for (int64_t t = 0; t < logits.rows; ++t)
      statistics.rows.emplace_back(logits.Row(t).begin(), logits.Row(t).end());
    return Scorer(LogitOutputs(decoder_), Metric::kKl, statistics).conversion();
  }

  [[nodiscard]] Matrix InputOf(int stage) const {
    if (stage == 0) return Embed(model_.tensor(decoder_.table), tokens_);
    return store_.ReadMatrix(StreamEntry(stage), decoder_.width);
  }
  [[nodiscard]] WeightStatistics NewStatistics(const std::string& weight) const {
    return {model_.tensor(weight).rows(), model_.tensor(weight).columns(), seed_};
  }
  [[nodiscard]] MatrixView Window(const Matrix& all, int window) const {
    return all.View().Rows(window * decoder_.context, decoder_.context);
  }
  [[nodiscard]] WindowRole RoleOf(int window) const {
    return window < fit_windows_ ? WindowRole::kFit : WindowRole::kCheck;
  }

  const LanguageModel& model_;
  const gguf::Decoder& decoder_;
  const TensorStore& store_;
  const int stages_;
  const int fit_windows_;  // They come first, and the check windows after them.
  const int windows_;
  Tokens tokens_;
  const unsigned seed_;
};

WeightProfile ReadWeightProfile(const Weight& weight, const TensorStore& store) {
  const auto errors = store.ReadValues<std::vector<double>>(ErrorsEntry(weight.name));
  WeightProfile profile;
  for (size_t i = 0; const NumberFormat& format : BlockFormatsFor(weight.shape.back()))
    profile.widths.push_back(
        {format.bits, errors[i++], RoundingMethod::kCompensated, {}, format.name});
  FitPowerLaw(profile.widths, profile);
  return profile;
}

}  // namespace

Outputs LogitOutputs(const gguf::Decoder& decoder) {
  return {{{gguf::kLogits, gguf::kLogits}},
          Classes{gguf::kLogits, gguf::kLogits, decoder.vocabulary}};
}

bool IsMeasured(const TensorStore& store) { return store.Has(kConversionEntry); }

Profile MeasureByBlock(const LanguageModel& model, const Calibration& calibration,
                       Structure structure, MeasurementKey key) {
  if (!IsMeasured(model.store)) BlockSweeps(model, calibration, key.seed).Run();
  Profile profile{
      .key = std::move(key),
      .conversion = model.store.ReadValues<std::vector<Conversion>>(kConversionEntry)[0],
      .structure = std::move(structure)};
  for (const Weight& weight : profile.structure.weights)
    profile.weights.push_back(ReadWeightProfile(weight, model.store));
  profile.grids.resize(profile.structure.grids.size());
  profile.largest_biases.resize(profile.structure.layers.size());
  return profile;
}

}  // namespace quantplan
