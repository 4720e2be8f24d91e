// How a model's outputs are read when two runs are compared.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "src/model/model.h"
#include "src/runtime/session.h"

namespace quantplan {

// The values that a model computes lie strictly between these. Those beyond are masks.
struct Unmasked {
  float low = -INFINITY;
  float high = INFINITY;

  [[nodiscard]] bool has_masks() const { return std::isfinite(low) || std::isfinite(high); }
  // An infinity above is no mask unless the graph puts one there.
  [[nodiscard]] bool Masks(float value) const {
    return value <= low || (value >= high && std::isfinite(high));
  }
};

// A watched float tensor, or one branch of the Concats that make it. Each is held to its own
// signal, so that boxes in pixels cannot drown out scores.
struct OutputPart {
  std::string name;
  std::string output;  // The tensor: an output, or what a decision reads.
  // For each element in the traced shape, which branch it is from. Undefined if there is only one.
  Tensor branches;
  float branch = 0;
  Unmasked unmasked;
  bool of_decoder = false;
  // If so, it is an output that is rounded after a decision. Only that rounding is its noise.
  bool after_decision = false;
  // If defined, each element's mean over the samples, which is then no signal.
  Tensor usual;

  // Which elements of the output belong to this part, masks too. If `reference` holds the run's
  // inputs too, as it does where plans are ranked, the positions that an attention mask pads are
  // left out.
  [[nodiscard]] std::vector<bool> Members(const Tensors& reference) const;
  [[nodiscard]] double Signal(const Tensors& reference) const;
  // If the two differ in length, all of the signal counts as noise.
  [[nodiscard]] double Noise(const Tensors& reference, const Tensors& actual) const;
};

// One tensor, read as rows of scores for classes.
struct Classes {
  std::string output;
  std::string logits;  // What enters the final Softmax, or else the output itself.
  int64_t count = 0;
  int64_t stride = 1;       // Between one row's classes, in the traced shape.
  bool of_decoder = false;  // If so, a row is a token's.
  int axis = -1;            // Of the classes in the output, if that is known.
  Unmasked unmasked;

  static constexpr double kMasked = -1e30;  // The logit of a class that a mask rules out.

  [[nodiscard]] bool after_softmax() const { return logits != output; }
  [[nodiscard]] int64_t StrideIn(const Tensor& scores) const {
    if (axis < 0 || axis >= scores.rank()) return stride;
    return std::max<int64_t>(1, ElementCount(std::span(scores.shape()).subspan(axis + 1)));
  }
  // Where a row's first class is.
  [[nodiscard]] int64_t Start(int64_t row, int64_t step) const {
    return row / step * count * step + row % step;
  }
  // The rows that count. If `reference` holds a decoder's inputs too, those of padding do not.
  [[nodiscard]] Ints CountedRows(const Tensors& reference) const;
  // One row's logits, from the output. Those recovered from probabilities are off by a constant. A
  // row that the output lacks is all zeros.
  [[nodiscard]] std::vector<double> Row(const Tensors& outputs, int64_t row) const;
  // All the rows that count.
  [[nodiscard]] std::vector<std::vector<double>> Rows(const Tensors& outputs) const;
};

// A result that is chosen, and so is either kept or lost.
struct Decision {
  enum Kind {
    kValues,  // Each element is one: a label, or a pixel of a mask.
    kTop,     // A TopK's indices, in any order along `axis`.
    kBoxes,   // What a NonMaxSuppression keeps of `boxes`.
  };

  Kind kind = kValues;
  std::string op;
  std::string result;
  int64_t axis = -1;
  std::string boxes;
  bool has_centres = false;  // Whether a box is a centre and a size, and not two corners.
};

struct Outputs {
  std::vector<OutputPart> parts;
  std::optional<Classes> classes;
  Names caches;  // A decoder's keys and values, which are no part of the error.
  std::vector<Decision> decisions;
  Names decided;  // The outputs that the tensors before them stand in for.
  // The float tensors of the written model from which the parts and the decisions that are no
  // outputs follow.
  Names sources;
  // The indices by which the model picks the rows that its later layers work on, such as a
  // detector's proposals. Near ties swap rows, so the float model is given the quantized one's.
  Names selections;
  Names inner;  // The sources and selections that are no outputs.
  Names notes;  // What is measured, where that is not simply each output.

  [[nodiscard]] bool of_decoder() const { return !caches.empty(); }
  // The tensors that the parts are of.
  [[nodiscard]] Names Watched() const;
};

// One part for each branch that ends up in a tensor, through any Concats and changes of layout.
std::vector<OutputPart> PartsOf(const std::string& tensor, const Model& model, const Trace& trace);

// A tensor as rows of scores along `axis`, or else along that of its Softmax, its convolution's
// channels, or its last.
std::optional<Classes> ClassesOf(const std::string& tensor, const Model& model, const Trace& trace,
                                 std::optional<int64_t> axis = {});

// The node that computes a tensor's values, looking back through changes of shape and type.
const Node* SourceOf(const Model& model, const std::string& tensor);

// Each float output as it is. Throws InputError if there is none.
Outputs DescribeOutputs(const Model& model, const Trace& trace);

// The same for a decoder: a model that scores each word of a vocabulary, and hands on its keys and
// values. The caches only matter through later logits, so they are left out. Nothing for another
// model.
std::optional<Outputs> DescribeDecoderOutputs(const Model& model, const Trace& trace);

std::vector<double> Softmax(std::vector<double> logits, double temperature = 1);
// KL(p || q) of two rows of logits.
double Divergence(const std::vector<double>& p_logits, const std::vector<double>& q_logits);

}  // namespace quantplan
