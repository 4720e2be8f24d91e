#include "src/language/stage.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"

namespace quantplan {
namespace {

Tensor Lend(MatrixView matrix) {
  return {Type::kFloat, {matrix.rows, matrix.columns}, {matrix.data, [](void*) {}}};
}

Tensors DecodeWeights(const gguf::Stage& stage, const gguf::StoredTensors& weights) {
  Tensors decoded;
  for (const Node& layer : stage.layers)
    decoded[layer.inputs[1]] = weights.at(layer.inputs[1]).Floats();
  return decoded;
}

// The weights are inputs of this graph, so that the runtime makes no copy of them.
Model StageModel(const gguf::Decoder& decoder, const gguf::Stage& stage, const Names& outputs) {
  std::map<std::string, Type> given = {{stage.input, Type::kFloat}};
  for (const Node& layer : stage.layers) given[layer.inputs[1]] = Type::kFloat;
  Model part = Extract(decoder.model, given, outputs);
  for (Port& input : part.inputs) input.shape = decoder.trace.at(input.name).shape;
  return part;
}

Adjoint AdjointOf(const gguf::Decoder& decoder, const gguf::Stage& stage) {
  Names wanted = {stage.input};
  for (const Node& layer : stage.layers) wanted.push_back(layer.outputs[0]);
  return BuildAdjoint(StageModel(decoder, stage, {stage.output}), decoder.trace, {stage.output},
                      wanted);
}

// The layers' inputs, and whatever else the adjoint reads of the forward run.
Names ForwardValues(const gguf::Decoder& decoder, const gguf::Stage& stage,
                    const Adjoint& adjoint) {
  std::set<std::string> names = {stage.input};
  for (const Node& layer : stage.layers) names.insert(layer.inputs[0]);
  for (const Port& input : adjoint.model.inputs) {
    if (decoder.model.graph.Producer(input.name)) names.insert(input.name);
  }
  return {names.begin(), names.end()};
}

}  // namespace

Matrix Embed(const gguf::StoredTensor& table, const Tokens& tokens) {
  Matrix stream(std::ssize(tokens), table.columns());
  for (int64_t t = 0; t < stream.rows; ++t) table.Decode(tokens[t], stream.Row(t));
  return stream;
}

void RunStage(const gguf::Decoder& decoder, const gguf::Stage& stage,
              const gguf::StoredTensors& weights, const Workers& workers, Matrix& stream,
              LayerInputs inputs) {
  Model model = StageModel(decoder, stage, {stage.output});
  if (inputs == LayerInputs::kRounded) RoundLayerInputs(weights, model);
  const Session session(model);
  const Tensors decoded = DecodeWeights(stage, weights);
  workers.For(static_cast<int>(stream.rows / decoder.context), [&](int window) {
    const MatrixView own = stream.View().Rows(window * decoder.context, decoder.context);
    Tensors feed = decoded;
    feed[stage.input] = Lend(own);
    const Tensor output = session.Run(feed).at(stage.output);
    std::ranges::copy(output.floats(), own.data);
  });
  if (!std::isfinite(SumOfMagnitudes(stream.values)))
    throw InputError("the model gives NaN or infinity at {}: is it damaged?", stage.output);
}

StageGradients::StageGradients(const gguf::Decoder& decoder, const gguf::Stage& stage,
                               const gguf::StoredTensors& weights)
    : stage_(stage),
      weights_(DecodeWeights(stage, weights)),
      adjoint_(AdjointOf(decoder, stage)),
      forward_(StageModel(decoder, stage, ForwardValues(decoder, stage, adjoint_))),
      backward_(adjoint_.model) {}

StageGradients::Run StageGradients::Take(MatrixView input, MatrixView output_gradient) const {
  Tensors values = weights_;
  values[stage_.input] = Lend(input);
  values.merge(forward_.Run(values));
  // A copy, as this is also the gradient at the stage's last layer, which the caller keeps.
  values[adjoint_.cotangents.at(stage_.output)] = Lend(output_gradient).Clone();
  const Tensors results = backward_.Run(values);

  Run run{weights_};
  for (const Node& layer : stage_.layers) run.values[layer.inputs[0]] = values.at(layer.inputs[0]);
  for (const auto& [tensor, output] : adjoint_.gradients)
    run.gradients[tensor] = results.at(output);
  return run;
}

}  // namespace quantplan
