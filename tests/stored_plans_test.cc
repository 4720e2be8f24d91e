#include "src/quantplan.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "src/data/npy.h"
#include "src/formats/onnx/onnx.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using Json = nlohmann::json;

struct Stored {
  explicit Stored(const OptionList& options = {}, const std::string& model = SmallNetwork())
      : job(model, RandomTensors({{"x", {96, 3, 8, 8}}}, 1)), result(job.Plan(options)) {
    WriteTogether(folder, FilesOf(result));
  }

  void Edit(const std::string& tensor, const Json& changes) const {
    Json plan = Json::parse(ReadFile(folder / "plan.json"));
    for (Json& entry : plan["tensors"]) {
      if (entry["name"] == tensor) entry.update(changes);
    }
    WriteFile(folder / "plan.json", plan.dump(4));
  }

  Job job;
  PlanResult result;
  std::filesystem::path folder = job.folder / "plan";
};

Json Named(const Json& list, const std::string& name) {
  return *std::find_if(list.begin(), list.end(),
                       [&](const Json& entry) { return entry["name"] == name; });
}

TEST_CASE("an export reproduces the verified model byte for byte") {
  for (const OptionList& options : std::vector<OptionList>{
           {{"max_weights", "70%"}},
           {{"target", "generic"}, {"max_weights", "60%"}, {"activation_bits", "6"}},
           {{"block_size", "4"}, {"pin", "stem=float"}},
           {{"io", "integer"}, {"target", "onnx-signed"}},
           {{"target", "tidl"}},
           {{"target", "ethos-u55"}, {"activation_bits", "16"}},
           {{"target", "analog"}}}) {
    INFO(options[0].first, " ", options[0].second);
    const Stored stored(options);

    const Files files = ExportPlan(stored.folder, {}).files;

    CHECK(files.at("model.onnx") == stored.result.model_files.at("model.onnx"));
  }
}

TEST_CASE("the encodings, applied to the adjusted float model, give the plan's own integers") {
  const Stored stored({{"max_weights", "70%"}, {"weight_bits", "4,8"}, {"activation_bits", "8"}});
  const Files files = ExportPlan(stored.folder, {}).files;
  const Model adjusted = ReadOnnx(files.at("adjusted_float.onnx"));
  const Json first = Json::parse(files.at("aimet-1.0.0.encodings")),
             second = Json::parse(files.at("aimet-2.0.0.encodings"));
  const Json overrides = Json::parse(files.at("ort-overrides.json"));
  const Parameters parameters = ReadStoredPlan(stored.folder).parameters;

  for (const auto& [name, codes] : parameters.weights) {
    const Json old = Named(first["param_encodings"], name),
               newer = Named(second["encodings"], name);
    const bool shifted = old["bw"] == 8;
    CHECK(newer["output_dtype"] == (shifted ? "uint8" : "int4"));
    CHECK(newer.value("y_zero_point", Json::array({0}))[0] == (shifted ? 128 : 0));
    CHECK(old["offset"][0] == -(1 << (old["bw"].get<int>() - 1)));
    const size_t run = codes.size() / old["scale"].size();
    for (size_t i = 0; i < codes.size(); i += 7) {
      for (const Json& scale :
           {old["scale"][i / run], newer["y_scale"][i / run], overrides[name][i / run]["scale"]}) {
        CHECK(std::round(adjusted.constants.at(name).floats()[i] / scale.get<float>()) == codes[i]);
      }
    }
  }
  const Quantizer& input = stored.result.plan.grids[0].quantizer;
  CHECK(Named(first["activation_encodings"], "x")["offset"][0] == -input.zero_point);
  CHECK(Named(second["encodings"], "x")["y_zero_point"] == input.zero_point);
  CHECK(overrides["x"][0]["quant_type"] == "QUInt8");
}

TEST_CASE("TIDL's lists name the 16-bit layers") {
  const Stored stored({{"target", "tidl"}, {"pin", "down=16"}, {"pin", "d=16"}});

  const Json lists = Json::parse(ExportPlan(stored.folder, {}).files.at("tidl.json"));

  CHECK(lists["advanced_options:params_16bit_names_list"] == "h");
  CHECK(lists["advanced_options:output_feature_16bit_names_list"] == "d");
}

TEST_CASE("an edited plan is fitted and verified again") {
  const Stored stored({{"weight_bits", "8"}, {"activation_bits", "8"}});
  stored.Edit("down_w", {{"bits", 4}});
  stored.Edit("i", {{"scale", {0.125}}});
  CHECK_REJECTS(ExportPlan(stored.folder, {}), "was edited (down_w, h)");

  const ExportResult result = ExportPlan(stored.folder, stored.job.request);

  const Model written = ReadOnnx(result.files.at("model.onnx"));
  CHECK(written.constants.at("down_w/integers").byte_size() == 6 * 8 * 3 * 3 / 2);
  CHECK(written.constants.at("h/scale").floats()[0] == 0.125F);
  CHECK(result.refitted->plan.measured->kl->value > 2 * stored.result.plan.measured->kl->value);
  stored.Edit("down_w", {{"bits", 8}, {"format", "int4"}});
  CHECK_REJECTS(ExportPlan(stored.folder, stored.job.request), "edit its bits instead");
  stored.Edit("down_w", {{"bits", 12}});
  CHECK_REJECTS(ExportPlan(stored.folder, stored.job.request),
                "down breaks the rule 'weight_bits': 12 bits");
  stored.Edit("down_w", {{"bits", "4"}});
  CHECK_REJECTS(ExportPlan(stored.folder, stored.job.request), "gives 'down_w' \"4\" bits");
}

TEST_CASE("an edited plan keeps an opset that was named") {
  const Stored stored({{"opset", "13"}, {"activation_bits", "8"}});
  stored.Edit("down_w", {{"bits", 16}});

  CHECK(
      ReadOnnx(ExportPlan(stored.folder, stored.job.request).files.at("model.onnx")).source_opset ==
      13);
  stored.Edit("i", {{"bits", 16}});
  CHECK_REJECTS(ExportPlan(stored.folder, stored.job.request), "--opset 13 has no activations");
}

TEST_CASE("an edit keeps the ranges that were widened for unseen samples") {
  Stored stored(OptionList{{"activation_bits", "8"}});
  const float seen = stored.result.plan.grids[0].quantizer.scale;
  stored.job.request.eval =
      stored.job.Save("eval.npz", WriteNpz(RandomTensors({{"x", {256, 3, 8, 8}}}, 2, 2)));
  const PlanResult roomy =
      stored.job.Plan({{"min_sqnr", "24"}, {"weight_bits", "8"}, {"activation_bits", "8"}});
  REQUIRE(roomy.plan.feasible());
  WriteTogether(stored.folder, FilesOf(roomy));
  stored.Edit("down_w", {{"scale", std::vector<float>(6, 0.0078125F)}});

  const ExportResult result = ExportPlan(stored.folder, stored.job.request);

  CHECK(result.refitted->plan.grids[0].quantizer.scale > 1.5 * seen);
}

TEST_CASE("a plan that belongs to another model is refused") {
  const Stored stored(OptionList{{"effort", "fast"}});
  Model changed = ReadOnnx(SmallNetwork());
  changed.constants["stem_b"] = RandomTensor({8}, 77);
  const Stored other({{"effort", "fast"}}, WriteOnnx(changed));

  CHECK_REJECTS(ExportPlan(stored.folder, other.job.request),
                "belongs to another model than model.onnx");
  WriteFile(stored.folder / "plan.json", ReadFile(other.folder / "plan.json"));
  CHECK_REJECTS(ExportPlan(stored.folder, {}), "plan.json belongs to another model");
  WriteFile(stored.folder / "weights.npz", ReadFile(other.folder / "weights.npz"));
  CHECK_REJECTS(ExportPlan(stored.folder, {}), "weights.npz belongs to another model");
}

// A step of the manifest, with its tensors read back from their files.
class Dumped {
 public:
  Dumped(Json step, const std::filesystem::path& folder) : step_(std::move(step)) {
    for (const auto& [role, tensor] : step_["tensors"].items()) {
      const ArrayFile file =
          ArrayFile::Open(folder / tensor.value("file", tensor.value("float_file", "")), role)
              .at("");
      arrays_[role] = file.Rows(0, file.shape()[0]).Cast(Type::kDouble);
    }
  }

  // The most by which a plain convolution of the integers misses the dumped output.
  [[nodiscard]] double LargestMiss() const {
    const Tensor &x = arrays_.at("ip"), &w = arrays_.at("weight"), &y = arrays_.at("op");
    const auto size = [](const Tensor& t, int axis) {
      return axis < t.rank() ? t.shape()[axis] : 1;
    };
    const Json attributes = step_.value("attributes", Json::object());
    const int64_t stride = attributes.value("strides", Ints{1})[0],
                  pad = attributes.value("pads", Ints{0})[0];
    const int64_t inputs = size(w, 1), k = size(w, 2), side = size(x, 2), out = size(y, 2);
    const int64_t per_group = size(w, 0) / attributes.value("group", 1);
    double miss = 0;
    for (int64_t at = 0; at < y.size(); ++at) {
      const int64_t c = at / (out * out);
      double sum = 0;
      for (int64_t tap = 0; tap < inputs * k * k; ++tap) {
        const int64_t row = at / out % out * stride + tap / k % k - pad,
                      column = at % out * stride + tap % k - pad;
        if (std::min(row, column) < 0 || std::max(row, column) >= side) continue;
        const double input =
            x.As<double>()[((c / per_group * inputs + tap / (k * k)) * side + row) * side + column];
        sum += (input - Field("ip", "zero_point", 0)) * w.As<double>()[c * inputs * k * k + tap];
      }
      miss = std::max(miss, std::abs(Finish(sum, c) - y.As<double>()[at]));
    }
    return miss;
  }

 private:
  [[nodiscard]] static double At(const Json& value, int64_t c) {
    return value.is_array() ? value[c % value.size()] : value;
  }
  [[nodiscard]] double Field(const char* role, const char* key, int64_t c) const {
    return At(step_["tensors"][role].value(key, Json(1)), c);
  }

  [[nodiscard]] double Finish(double sum, int64_t c) const {
    const double unit = Field("ip", "scale", 0) * Field("weight", "scale", c);
    if (arrays_.contains("bias"))
      sum += std::round(arrays_.at("bias").As<double>()[c] * Field("bias", "scale", c) / unit);
    if (!step_.contains("multiplier")) return sum;
    const double steps =
        std::ldexp(sum * At(step_["multiplier"], c), static_cast<int>(At(step_["shift"], c)) - 31);
    return std::clamp(std::round(steps) + Field("op", "zero_point", 0),
                      At(step_["output_range"], 0), At(step_["output_range"], 1));
  }

  Json step_;
  Tensors arrays_;
};

TEST_CASE("integer arithmetic on a layer's dumped inputs gives its dumped output") {
  for (const char* target : {"onnx", "tflite", "tidl", "ascend", "imx500"}) {
    INFO(std::string(target));
    const Stored stored({{"target", target}, {"effort", "fast"}, {"activation_bits", "8"}});
    const Files files = PlanVectors(stored.folder, stored.job.request, 3, {.npy = true});
    WriteTogether(stored.folder / "vectors", files);

    int layers = 0;
    for (const Json manifest = Json::parse(files.at("manifest.json"));
         const Json& step : manifest["steps"]) {
      if (!step["tensors"].contains("weight")) continue;
      CHECK(Dumped(step, stored.folder / "vectors").LargestMiss() <= 1);
      ++layers;
    }
    CHECK(layers == 5);
  }
}

TEST_CASE("vectors have TI's names, and a layer's name stays text") {
  Model model = ReadOnnx(SmallNetwork());
  std::vector<Node> nodes = model.graph.nodes();
  nodes[0].name = "=1+1,\"/../../up";
  model.SetNodes(nodes);
  const Stored stored({{"target", "tidl"}, {"effort", "fast"}}, WriteOnnx(model));

  const Files files = PlanVectors(stored.folder, stored.job.request, 0, {});

  const std::string name = std::format("down_Conv_weight_int8_scale_{:010.4f}",
                                       1 / stored.result.plan.weights[3].scales[0]);
  CHECK(files.at(name + "/" + name + ".bin").size() == 6 * 8 * 3 * 3);
  for (const auto& [path, bytes] : files) {
    CHECK(path.find("..") == std::string::npos);
    CHECK(std::ranges::count(path, '/') <= 1);
  }
  CHECK(ExportPlan(stored.folder, {}).files.at("layers.csv") ==
        doctest::Contains("\n\"'=1+1,\"\"/../../up\","));
  CHECK_REJECTS(PlanVectors(stored.folder, stored.job.request, 96, {}), "there is no sample 96");
}

}  // namespace
}  // namespace quantplan
