// How a model's outputs are read when two runs are compared.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/model/model.h"
#include "src/runtime/session.h"

namespace quantplan {

// A float output, or one branch of the Concat that makes it. Each is held to its own signal, so
// that boxes in pixels cannot drown out scores.
struct OutputPart {
  std::string name;
  std::string output;
  // Of every `period` elements, those from `begin` to `end`. A period of 0 means all of them.
  int64_t period = 0, begin = 0, end = 0;
  int axis = -1;  // Of the Concat, if the output has its shape.
  bool of_decoder = false;

  // Which elements of the output belong to this part. If `reference` holds the run's inputs too, as
  // it does where plans are ranked, the positions that an attention mask pads are left out.
  [[nodiscard]] std::vector<bool> Members(const Tensors& reference) const;
  [[nodiscard]] double Signal(const Tensors& reference) const;
  [[nodiscard]] double Noise(const Tensors& reference, const Tensors& actual) const;
};

// The first output, read as rows of scores for classes.
struct Classes {
  std::string output;
  std::string logits;  // What enters the final Softmax, or else the output itself.
  int64_t count = 0;
  int64_t stride = 1;       // Between one row's classes.
  bool of_decoder = false;  // If so, a row is a token's.

  [[nodiscard]] bool after_softmax() const { return logits != output; }
  [[nodiscard]] int64_t Index(int64_t row, int64_t c) const {
    return (row / stride * count + c) * stride + row % stride;
  }
  // The rows that count. If `reference` holds a decoder's inputs too, those of padding do not.
  [[nodiscard]] Ints CountedRows(const Tensors& reference) const;
  // One row's logits, from the output. Those recovered from probabilities are off by a constant. A
  // row that the output lacks is all zeros.
  [[nodiscard]] std::vector<double> Row(const Tensors& outputs, int64_t row) const;
  // All the rows that count.
  [[nodiscard]] std::vector<std::vector<double>> Rows(const Tensors& outputs) const;
};

struct Outputs {
  std::vector<OutputPart> parts;
  std::optional<Classes> classes;
  Names caches;  // A decoder's keys and values, which are no part of the error.

  [[nodiscard]] bool of_decoder() const { return !caches.empty(); }
};

// Throws InputError if no output is float.
Outputs DescribeOutputs(const Model& model, const Trace& trace);

// The same for a decoder: a model that scores each word of a vocabulary, and hands on its keys and
// values. The caches only matter through later logits, so they are left out. Nothing for another
// model.
std::optional<Outputs> DescribeDecoderOutputs(const Model& model, const Trace& trace);

std::vector<double> Softmax(std::vector<double> logits, double temperature = 1);
// KL(p || q) of two rows of logits.
double Divergence(const std::vector<double>& p_logits, const std::vector<double>& q_logits);

}  // namespace quantplan
