#include "tests/support/job.h"

#include <algorithm>
#include <cmath>

#include "src/data/npy.h"
#include "src/runtime/session.h"

namespace quantplan {

Job::Job(std::string model_bytes, const Tensors& samples) : model(std::move(model_bytes)) {
  request.model = Save("model.onnx", model);
  request.calib = Save("calib.npz", WriteNpz(samples));
}

InputFile Job::Save(const std::string& name, const std::string& bytes) const {
  WriteFile(folder / name, bytes);
  return {folder / name, name};
}

Request Job::With(const OptionList& options) const {
  Request changed = request;
  for (const auto& [name, value] : options) SetOption(name, value, changed);
  return changed;
}

double Job::Sqnr(const PlanResult& result, const Tensors& feed, Session::Rewrites rewrites) const {
  const Tensors actual = Session(result.model_files.at("model.onnx"), rewrites).Run(feed);
  double worst = INFINITY;
  for (const auto& [name, reference] : Session(model).Run(feed)) {
    const std::vector<float> want = ValuesOf(reference.Cast(Type::kFloat));
    const std::vector<float> got = ValuesOf(actual.at(name).Cast(Type::kFloat));
    double signal = 0, noise = 0;
    for (size_t i = 0; i < want.size(); ++i) {
      signal += std::pow(want[i], 2);
      noise += std::pow(want[i] - got.at(i), 2);
    }
    worst = std::isfinite(noise) ? std::min(worst, 10 * std::log10(signal / noise)) : -INFINITY;
  }
  return worst;
}

double Job::Kl(const PlanResult& result, const Tensors& feed) const {
  const Tensor p = Session(model).Run(feed).at("y");
  const Tensor q = Session(result.model_files.at("model.onnx")).Run(feed).at("y");
  double sum = 0;
  for (int64_t i = 0; i < p.size(); ++i)
    sum += p.floats()[i] * std::log(double{p.floats()[i]} / q.floats()[i]);
  return sum / static_cast<double>(p.shape()[0]);
}

std::vector<int> WidthsOf(const Plan& plan) {
  std::vector<int> widths;
  for (const auto& [id, format] : plan.allocation()) widths.push_back(format.bits);
  return widths;
}

std::string SmallNetwork() {
  return OnnxBytes(R"(g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
    [stem] a = Conv<pads = [1, 1, 1, 1]>(x, stem_w, stem_b)
    b = Relu(a)
    [depthwise] c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, depthwise_w)
    d = Relu(c)
    [pointwise] e = Conv(d, pointwise_w, pointwise_b)
    f = Add(e, b)
    [down] g = Conv<strides = [2, 2]>(f, down_w, down_b)
    h = Relu(g)
    i = Flatten(h)
    [head] logits = Gemm<transB = 1>(i, head_w, head_b)
    y = Softmax(logits)
  })",
                   RandomTensors({{"stem_w", {8, 3, 3, 3}},
                                  {"stem_b", {8}},
                                  {"depthwise_w", {8, 1, 3, 3}},
                                  {"pointwise_w", {8, 8, 1, 1}},
                                  {"pointwise_b", {8}},
                                  {"down_w", {6, 8, 3, 3}},
                                  {"down_b", {6}},
                                  {"head_w", {5, 54}},
                                  {"head_b", {5}}},
                                 0, 0.2F));
}

Job SmallJob(int samples) {
  return {SmallNetwork(), RandomTensors({{"x", {samples, 3, 8, 8}}}, 1)};
}

std::string ExamplePath(const std::string& file) { return SOURCE_DIR "/examples/fashion/" + file; }

}  // namespace quantplan
