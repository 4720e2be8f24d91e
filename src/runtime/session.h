#pragma once

#include <memory>
#include <string_view>

#include "src/model/model.h"
#include "src/runtime/executor.h"

namespace quantplan {

// A model loaded in ONNX Runtime. It computes on the calling thread. What the runtime rejects is
// thrown as InputError. Unless it is timed, its random operators draw the numbers that the feed's
// kDrawInput chooses, so that two models can be compared.
class Session final : public Executor {
 public:
  enum class Rewrites {
    kDefault,  // All of the runtime's optimisations, as a user would load the model.
    kNone,     // Each node as it is written.
    kTimed,    // As kDefault, and memory is reused as it is for a user. Outputs must not be kept.
  };

  // The graph that the runtime really runs is saved to `rewritten`, if that is given.
  explicit Session(const Model& model, Rewrites rewrites = Rewrites::kDefault,
                   const std::filesystem::path& rewritten = {});
  // External data is read from `folder`.
  explicit Session(std::string_view onnx_bytes, Rewrites rewrites = Rewrites::kDefault,
                   const std::filesystem::path& folder = {});

  [[nodiscard]] const Names& inputs() const;

  // A value that is not a tensor, such as a sequence, comes back undefined, and float16 comes back
  // as float32.
  [[nodiscard]] Tensors Run(const Tensors& feed) const override;

 private:
  struct State;
  void Load(std::string_view onnx_bytes, const Tensors& lent, Rewrites rewrites,
            const std::filesystem::path& rewritten, const std::filesystem::path& folder);
  std::shared_ptr<State> state_;
};

// The type and shape of each tensor in one run, constants included.
struct TensorInfo {
  Type type = Type::kUndefined;
  Shape shape;
  Ints values;  // Of a short integer tensor, such as a list of axes.
};
using Trace = std::map<std::string, TensorInfo>;

class Tracer {
 public:
  explicit Tracer(const Model& model);
  Trace operator()(const Tensors& feed) const;

 private:
  Tensors constants_;
  Session session_;
};

inline Trace TraceShapes(const Model& model, const Tensors& feed) { return Tracer(model)(feed); }

}  // namespace quantplan
