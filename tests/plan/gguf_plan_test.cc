#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "src/export/check.h"
#include "src/plan/frontier.h"
#include "src/plan/planner.h"
#include "src/report/report.h"
#include "src/report/summary.h"
#include "src/request.h"
#include "tests/plan/gguf_profile.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

Request RequestWith(const OptionList& options) {
  Request request;
  for (const auto& [name, value] : options) SetOption(name, value, request);
  return request;
}

Plan PlanGguf(const Profile& profile, const OptionList& options) {
  const Goal goal = RequestWith(options).goal;
  const Planner planner(profile, FindTarget("gguf"), goal);
  Plan plan = planner.Within(goal.TightestBudget(profile.conversion)).value();
  planner.AddPrices(plan, Criterion::kKl);
  return plan;
}

Names TypesOf(const Plan& plan) {
  Names types;
  for (const WeightPlan& weight : plan.weights) types.push_back(TypeName(weight.format));
  return types;
}

// The file's bytes and the error of every choice of types, from ggml's bytes for 256 weights.
std::vector<std::pair<double, double>> EveryGgufFile(const Profile& profile) {
  const std::map<std::string, int64_t> block_bytes = {
      {"Q2_K", 84},  {"Q3_K", 110}, {"IQ4_XS", 136}, {"IQ4_NL", 144}, {"Q4_0", 144}, {"Q4_K", 144},
      {"Q4_1", 160}, {"Q5_0", 176}, {"Q5_K", 176},   {"Q5_1", 192},   {"Q6_K", 210}, {"Q8_0", 272}};
  std::vector<std::pair<double, double>> files = {{1024, 0}};
  for (size_t w = 0; w < profile.weights.size(); ++w) {
    const int64_t elements = profile.structure.weights[w].elements();
    std::vector<std::pair<int64_t, double>> options;
    for (const WeightWidth& width : profile.weights[w].widths)
      options.emplace_back(elements * block_bytes.at(width.format) / 256, width.error);
    if (options.empty()) options.emplace_back(2 * elements, 0);
    std::vector<std::pair<double, double>> longer;
    for (const auto& [bytes, error] : files) {
      for (const auto& [more, worse] : options)
        longer.emplace_back(bytes + std::ceil(static_cast<double>(more) / 32) * 32, error + worse);
    }
    files = longer;
  }
  return files;
}

TEST_CASE("a GGUF plan is the best of all choices of types, under either kind of limit") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    const Profile profile = RandomGgufProfile(seed, 1, {256, 96, 512, 50, 64});
    const auto files = EveryGgufFile(profile);
    const auto [size_limit, error_limit] = files[(seed + 1) * files.size() / 10];
    double least_error = INFINITY, least_size = INFINITY, next_size = INFINITY;
    for (const auto& [bytes, error] : files) {
      if (bytes <= size_limit) least_error = std::min(least_error, error);
      if (error <= error_limit) least_size = std::min(least_size, bytes);
    }
    for (const auto& [bytes, error] : files) {
      if (error < least_error * (1 - 1e-6)) next_size = std::min(next_size, bytes);
    }

    const Plan sized = PlanGguf(profile, {{"max_size", std::format("{:.0f}", size_limit)}});
    const Plan accurate = PlanGguf(profile, {{"max_kl", std::format("{}", error_limit)}});

    CHECK(sized.error() / least_error == doctest::Approx(1));
    CHECK(sized.totals.at(kFileSize) <= size_limit);
    CHECK(sized.prices.at(0).next.value().limit == next_size);
    CHECK(accurate.objective == kFileSize);
    CHECK(accurate.totals.at(kFileSize) == least_size);
    CHECK(PlanGguf(profile, {{"max_kl", std::format("{}", error_limit)}, {"max_size", "99%"}})
              .totals.at(kFileSize) == least_size);
    CHECK(sized.weights[3].is_float());
    CHECK(std::ranges::all_of(sized.grids, &GridPlan::is_float));
    CHECK(CheckPlan(profile.structure, sized, FindTarget("gguf"), nullptr).empty());
  }
}

// Where no tensor is at a bound, each has an error in proportion to 4^-bits. So d log(error) /
// d log(size) is -ln(4) times the file's bits per weight.
TEST_CASE("the price of a GGUF's size is that of a bit for every weight") {
  const Profile profile = RandomGgufProfile(1, 40, {256, 512, 256});

  const Plan plan = PlanGguf(profile, {{"max_bits_per_weight", "5.5"}});

  CHECK(plan.prices.at(0).elasticity == doctest::Approx(-std::log(4) * 5.5).epsilon(0.002));
  CHECK(BitsPerWeight(profile.structure, plan.totals.at(kFileSize)) ==
        doctest::Approx(5.5).epsilon(0.001));
  CHECK(plan.gap == 0);
}

TEST_CASE("pins and widths choose among the types that a tensor's rows allow") {
  const Profile profile = RandomGgufProfile(2, 1, {256, 96, 50});
  const auto types = [&](const OptionList& options) { return TypesOf(PlanGguf(profile, options)); };

  CHECK(types({}) == Names{"Q8_0", "Q8_0", "float"});
  CHECK(types({{"pin", "*kind0*= q3_k"}, {"pin", "*kind1*=BF16"}}) ==
        Names{"Q3_K", "float", "float"});
  CHECK(types({{"pin", "*kind0*=6"}, {"pin", "blk.0.kind1=IQ4_NL"}}) ==
        Names{"Q6_K", "IQ4_NL", "float"});
  const Plan narrow = PlanGguf(profile, {{"weight_bits", "2,3"}});
  CHECK(narrow.weights[0].format.name == "Q3_K");
  CHECK(narrow.weights[1].format.bits == 4);

  CHECK_REJECTS(types({{"pin", "*kind1*=Q4_K"}}),
                "its rows have 96 weights, and Q4_K needs a multiple of 256. It can be IQ4_NL");
  CHECK_REJECTS(types({{"pin", "*kind2*=8"}}), "It can be float alone");
  CHECK_REJECTS(types({{"pin", "*kind0*=Q4_K_M"}}), "matches none of the types Q2_K, Q3_K");
  CHECK_REJECTS(types({{"pin", "*.input=8"}}), "matches no weight matrix");
  CHECK_REJECTS(types({{"weight_bits", "7"}}), "has only 2, 3, 4, 5, 6, 8");
  CHECK_REJECTS(SmallJob().Plan({{"pin", "*=Q4_K"}}), "names a type of GGUF files");
}

TEST_CASE("a GGUF's tensors stay float only for a limit that Q8_0 cannot meet") {
  const Profile profile = RandomGgufProfile(3, 3, {256, 96});
  const Plan widest = PlanGguf(profile, {});

  const Plan plan = PlanGguf(profile, {{"max_kl", std::format("{}", 0.8 * widest.error())}});

  const auto floats = std::ranges::count(TypesOf(plan), "float");
  CHECK((floats > 0 && floats < 4));
  CHECK(plan.error() <= 0.8 * widest.error());
  CHECK(plan.HasRaisedTensors());
}

TEST_CASE("a size that no GGUF can meet is refused without a measurement") {
  const Profile profile = RandomGgufProfile(4, 1, {256, 96});
  const double least = std::ranges::min(EveryGgufFile(profile)).first;
  const auto conflicts = [&](const std::string& name, double value) {
    const Goal goal = RequestWith({{name, std::format("{}", value)}}).goal;
    return SizeConflicts(profile.structure, FindTarget("gguf"), goal);
  };

  CHECK(conflicts("max_size", least).empty());
  CHECK(conflicts("max_size", least - 1).at(0).nearest == least);
  const Conflict by_weight = conflicts("max_bits_per_weight", 2).at(0);
  CHECK(by_weight.limit == "max_bits_per_weight");
  CHECK(conflicts("max_bits_per_weight", by_weight.nearest).empty());
}

TEST_CASE("a GGUF's sweep runs from its smallest file to Q8_0") {
  const Profile profile = RandomGgufProfile(5, 2, {256, 96});

  const std::vector<Plan> plans = Frontier(profile, FindTarget("gguf"), {}, "", 5, {});

  const auto files = EveryGgufFile(profile);
  REQUIRE(plans.size() == 5);
  CHECK(plans.front().totals.at(kFileSize) == std::ranges::min(files).first);
  CHECK(plans.back().totals.at(kFileSize) == std::ranges::max(files).first);
  CHECK(ToText(SummarizeFrontier(profile, plans, kFileSize)).ends_with("4 Q8_0\n\n"));
  CHECK_REJECTS(SweptSize(kRam, true), "--over ram does not apply");
}

TEST_CASE("a GGUF's profile is read back, unless it is damaged") {
  const Profile profile = RandomGgufProfile(6, 1, {256, 96, 50});
  const std::string text = WriteProfile(profile);
  const auto read_with = [&](const char* pointer, const nlohmann::json& value) {
    nlohmann::json json = nlohmann::json::parse(text);
    json[nlohmann::json::json_pointer(pointer)] = value;
    return ReadProfile(json.dump());
  };

  CHECK(PlanGguf(ReadProfile(text), {}).totals == PlanGguf(profile, {}).totals);
  CHECK_REJECTS(read_with("/weights/1/widths/0/format", "Q4_K"), "bad measurement of blk.0.kind1");
  CHECK_REJECTS(read_with("/weights/0/widths/0/format", "int2"), "bad measurement of blk.0.kind0");
  CHECK_REJECTS(read_with("/structure/weights/0/source_bits", 0), "bad weight");
  CHECK_REJECTS(read_with("/structure/gguf_alignment", 0), "bad target");
  CHECK_REJECTS(read_with("/context", 0), "bad context");
  CHECK_REJECTS(RequireMeasuredAs(RequestWith({{"context", "128"}}), profile.key),
                "measured with --context 64");
}

TEST_CASE("an option is refused where the model's format gives it no meaning") {
  for (const auto& [name, value] : OptionList{{"activation_bits", "8"},
                                              {"block_size", "32"},
                                              {"io", "float"},
                                              {"opset", "17"},
                                              {"shape", "1x8"},
                                              {"max_drop", "1"},
                                              {"max_latency", "1ms"},
                                              {"max_ram", "1MB"},
                                              {"minimize", "bops"},
                                              {"metric", "sqnr"},
                                              {"target", "onnx"}}) {
    CHECK_REJECTS(RequireFitsGguf(RequestWith({{name, value}})), FlagOf(name));
  }
  CHECK_REJECTS(RequireFitsGguf(RequestWith({{"resize", "8"}})), "a flag for images");
  RequireFitsGguf(RequestWith({{"context", "64"}, {"max_kl", "0.1"}, {"target", "gguf"}}));
  CHECK_REJECTS(RequestWith({{"context", "8"}}), "from 16 to 8192");
  CHECK_REJECTS(SmallJob().Plan({{"context", "64"}}), "--context is for a GGUF model");
  CHECK_REJECTS(SmallJob().Plan({{"target", "gguf"}}), "needs a GGUF model");
}

TEST_CASE("a GGUF's reports name types and perplexity, and nothing of ONNX") {
  const Profile profile = RandomGgufProfile(7, 30, {256, 96});
  Plan plan = PlanGguf(profile, {{"max_size", "60%"}, {"pin", "*kind1*=Q5_1"}});
  plan.measured = {.evidence = {Evidence::kHeldOut, 40, 20},
                   .noise = {{"logits", {0.01, 0.02}}},
                   .kl = {{0.0321, 0.04}},
                   .disagreement = {{0.1, 0.2}},
                   .tokens = 2560,
                   .perplexity = 20.5,
                   .float_perplexity = 20,
                   .kl_with_8_bit_inputs = 0.0345};

  const std::string text = ToText(Summarize(profile, plan));
  const std::string html = ReportHtml(profile, plan);
  const auto json = nlohmann::json::parse(PlanJson(profile, plan));

  CHECK(std::ranges::count(text, '\n') < 25);
  for (const std::string& report : {text, html}) {
    for (const char* wanted : {"30 Q5_1 (30 pinned)", "20.500", "102.5%", "0.0321", "0.0345",
                               "Measured on 2,560 tokens of held-out text"})
      CHECK_MESSAGE(report.find(wanted) != std::string::npos, wanted);
    for (const char* unwanted : {"ONNX", "kernel", "Input bits", "Float operators", "nan"})
      CHECK_MESSAGE(report.find(unwanted) == std::string::npos, unwanted);
  }
  CHECK(json["tensors"].size() == 60);
  CHECK(json["tensors"][1]["format"] == "Q5_1");
  CHECK(json["tensors"][1]["bytes"] == 495 * 96 * 6 / 8);
  CHECK(json["sensitivities"]["tensors"].size() == 60);
  CHECK(json["accuracy"]["measured"]["float_perplexity"] == 20);
}

TEST_CASE("the checker holds a GGUF plan to its rows and its target") {
  const Profile profile = RandomGgufProfile(8, 1, {256, 96});
  Plan plan = PlanGguf(profile, {});
  const auto broken = [&](const Target& target) {
    return Describe(CheckPlan(profile.structure, plan, target, nullptr).at(0));
  };

  CHECK(broken(FindTarget("onnx")).ends_with("cannot hold Q8_0"));
  CHECK(broken(ReadTarget(R"({"extends": "gguf", "weights": {"bits": [4]}})"))
            .ends_with("8 bits is not among 4"));
  plan.weights[1].format = FindFormat("Q6_K");
  CHECK(broken(FindTarget("gguf")).starts_with("blk.0.kind1.weight breaks the rule 'row_length'"));
}

}  // namespace
}  // namespace quantplan
