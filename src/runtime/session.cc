#include "src/runtime/session.h"

#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "src/base/errors.h"
#include "src/formats/onnx/onnx.h"
#include "src/model/stack_constants.h"

namespace quantplan {
namespace {

// ONNX Runtime 1.24's AMX kernel gets some 8-bit products of 32 rows or more wrong, and no setting
// turns it off. But the runtime asks Linux for AMX only once, by its first allocation, and Linux
// declines while a signal stack is too small for AMX's registers. The runtime then uses VNNI.
Ort::Env* StartWithoutAmx() {
  static std::array<char, 8192> bytes;
  const stack_t small{.ss_sp = bytes.data(), .ss_size = bytes.size()};
  stack_t usual{.ss_flags = SS_DISABLE};
  sigaltstack(&small, &usual);
  auto* environment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "quantplan");
  Ort::AllocatorWithDefaultOptions().GetAllocation(1);
  sigaltstack(&usual, nullptr);
  return environment;
}

Ort::Env& Environment() {
  // Never destroyed: sessions on other threads may outlive main.
  static Ort::Env* const environment = StartWithoutAmx();
  return *environment;
}

Tensor Adopt(Ort::Value value) {
  if (!value || !value.IsTensor()) return {};
  const auto info = value.GetTensorTypeAndShapeInfo();
  const auto owner = std::make_shared<Ort::Value>(std::move(value));
  const Tensor tensor(static_cast<Type>(info.GetElementType()), info.GetShape(),
                      std::shared_ptr<void>(owner, owner->GetTensorMutableRawData()));
  return tensor.type() == Type::kFloat16 ? tensor.Cast(Type::kFloat) : tensor;
}

Ort::Value Borrow(const Tensor& tensor) {
  static const auto kMemory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(kMemory, tensor.As<char>().data(), tensor.byte_size(),
                                  tensor.shape().data(), tensor.rank(),
                                  static_cast<ONNXTensorElementDataType>(tensor.type()));
}

// Above this, constants are lent to the runtime instead of being serialized.
constexpr int64_t kMostCopiedBytes = 256 << 20;

bool MayHoldLoop(const Node& node) { return node.Is("Loop") || node.Is("If") || node.Is("Scan"); }

std::vector<const char*> Pointers(const Names& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

struct Session::State {
  Tensors lent;
  Ort::Session session;
  Names inputs = session.GetInputNames();
  std::set<std::string> input_set{inputs.begin(), inputs.end()};
  Names outputs = session.GetOutputNames();
};

Session::Session(const Model& model, Rewrites rewrites, const std::filesystem::path& rewritten) {
  Tensors lent;
  std::string bytes = WriteOnnx(model, model.ConstantBytes() > kMostCopiedBytes ? &lent : nullptr);
  // A model that is timed or examined must stay as it is, and has been run before.
  const bool is_guarded = rewrites != Rewrites::kTimed && rewritten.empty();
  if (is_guarded && std::ranges::any_of(model.graph.nodes(), MayHoldLoop)) {
    if (std::optional<std::string> bounded = WithBoundedLoops(bytes)) bytes = std::move(*bounded);
  }
  Load(bytes, lent, rewrites, rewritten, {});
}

Session::Session(std::string_view onnx_bytes, Rewrites rewrites,
                 const std::filesystem::path& folder) {
  Load(onnx_bytes, {}, rewrites, {}, folder);
}

void Session::Load(std::string_view onnx_bytes, const Tensors& lent, Rewrites rewrites,
                   const std::filesystem::path& rewritten,
                   const std::filesystem::path& folder) try {
  std::optional<std::string> repeatable;
  if (rewrites != Rewrites::kTimed) repeatable = WithRepeatableDraws(onnx_bytes);
  if (repeatable) onnx_bytes = *repeatable;
  Ort::Env& environment = Environment();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // Outputs outlive their session, and an arena would stay allocated for as long as any of them.
  if (rewrites != Rewrites::kTimed) options.DisableCpuMemArena().DisableMemPattern();
  if (rewrites == Rewrites::kNone) options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  if (!lent.empty()) {
    Names names;
    std::vector<Ort::Value> values;
    for (const auto& [name, tensor] : lent) {
      names.push_back(name);
      values.push_back(Borrow(tensor));
    }
    options.AddExternalInitializers(names, values);
    // A packed copy of each weight, in each of several sessions, is what would exhaust memory.
    if (rewrites != Rewrites::kTimed) options.AddConfigEntry("session.disable_prepacking", "1");
  }
  if (!rewritten.empty()) {
    options.SetOptimizedModelFilePath(rewritten.c_str());
    options.AddConfigEntry("session.optimized_model_external_initializers_file_name", "constants");
  }
  if (!folder.empty())
    options.AddConfigEntry("session.model_external_initializers_file_folder_path", folder.c_str());
  state_ = std::make_shared<State>(
      lent, Ort::Session(environment, onnx_bytes.data(), onnx_bytes.size(), options));
} catch (const Ort::Exception& error) {
  throw InputError("ONNX Runtime cannot load the model: {}", error.what());
}

const Names& Session::inputs() const { return state_->inputs; }

Tensors Session::Run(const Tensors& feed) const try {
  std::vector<Ort::Value> inputs;
  static const Tensor kFirstDraw(Type::kInt64, {});
  for (const std::string& name : state_->inputs) {
    const bool is_left_open = name == kDrawInput && !feed.contains(name);
    inputs.push_back(Borrow(is_left_open ? kFirstDraw : feed.at(name)));
  }
  std::vector<Ort::Value> values =
      state_->session.Run(Ort::RunOptions(nullptr), Pointers(state_->inputs).data(), inputs.data(),
                          inputs.size(), Pointers(state_->outputs).data(), state_->outputs.size());
  Tensors outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = state_->outputs[i];
    // The runtime hands back an input that is also an output without owning it.
    if (state_->input_set.contains(name)) {
      outputs[name] = feed.at(name);
    } else {
      outputs[name] = Adopt(std::move(values[i]));
    }
  }
  return outputs;
} catch (const Ort::Exception& error) {
  if (std::string_view(error.what()).find(kLoopGuard) != std::string_view::npos)
    throw InputError("a loop of the model does not end within {} iterations", kMostIterations);
  throw InputError("ONNX Runtime cannot run the model on the samples: {}", error.what());
}

Tracer::Tracer(const Model& model)
    : constants_(model.constants), session_([&] {
        Names everything;
        for (const Node& node : model.graph.nodes()) {
          everything.insert(everything.end(), node.outputs.begin(), node.outputs.end());
        }
        std::erase(everything, "");
        return Session(WithStackedConstants(Extract(model, {}, everything)),
                       Session::Rewrites::kNone);
      }()) {}

Trace Tracer::operator()(const Tensors& feed) const {
  const Tensors values = session_.Run(feed);
  Trace trace;
  for (const Tensors* tensors : {&values, &feed, &constants_}) {
    for (const auto& [name, tensor] : *tensors) {
      const bool short_list = tensor.type() == Type::kInt64 && tensor.size() <= 16;
      trace[name] = {tensor.type(), tensor.shape(), short_list ? tensor.ToInt64s() : Ints{}};
    }
  }
  return trace;
}

}  // namespace quantplan
