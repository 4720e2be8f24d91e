// Each warning on a model that earns it, and none on models that only look as if they might.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "solver/request.h"

namespace gp {
namespace {

TEST_CASE("a likely mistake gets one warning that names it") {
  const std::pair<std::string, std::string> cases[] = {
      {"const rho = 2; minimize rho*Rho + 1/Rho",
       "the variable 'Rho' differs from the constant 'rho'"},
      {"const d_max = 2; minimize dmax + 1/dmax", "the constant 'd_max' is never used"},
      {"const rho = 2; minimize rh0 + 1/rh0", "the constant 'rho' is never used"},
      {"const sigma = 2; minimize sigam + 1/sigam", "the constant 'sigma' is never used"},
      {"minimize pi + 1/pi", "'pi' is a variable here"},
      {"minimize 3 + 1/x", "no bound holds 'x' from above"},
      {"minimize x + 1/x; y <= x", "no bound holds 'y' from below"},
      {"minimize 1 + 1/(x*y); x == y", "no bound holds 'x' and 'y' from above"},
      {"minimize x; x + y >= 3; x >= 1", "no bound holds 'y' from above"},
      {"minimize 1 + 1/n; integer n", "no bound holds 'n' from above"},
      {"minimize x; a: x + y <= 4; b: x*y >= 4", "the feasible set has no interior at 'a' and 'b'"},
      {"minimize x + 1/z; a: x <= y; b: y <= z; c: z <= x",
       "the feasible set has no interior at 'a', 'b' and 'c'"},
      {"minimize 1/x + 1/(1 - x)", "the sum in '1 - x' has terms of both signs"},
  };
  for (const auto& [text, start] : cases) {
    INFO(text);
    const std::vector<std::string> warnings = Run({text}).Warnings();
    REQUIRE(warnings.size() == 1);
    CHECK(warnings[0].substr(0, start.size()) == start);
  }
  // Only the product is determined, so one goes up and the other down.
  CHECK(Run({"minimize x*y; x*y >= 2"}).Warnings().size() == 2);
}

TEST_CASE("a sound model gets no warning") {
  for (const char* text : {
           "const pi = 3.14; minimize pi*x + 1/x",
           "const V = 2; minimize v; v >= V; v <= 9",
           "const d_in = 2; minimize d_on + d_in/d_on",
           "const spare = 2; minimize span + 1/span",
           "minimize x + 1/x; 1 <= y <= 2",
           "minimize x + 1/x; y*z <= 4; y >= 1; z >= 1",
           "minimize x + y; x*y >= 4; x*y <= 4",
           "maximize x; x + 0.9999 <= 1",
           "minimize x; x >= 1; 2*x >= 2",
           "minimize 1e-30*x + 1e30/x",
           "minimize 1 + 1e-9*(x + 1/x)",
           "minimize x + 1/x; x <= max(1, 2)*sqrt(x + 1)",
           "minimize x + 1/x; n <= 3; integer n",
       }) {
    INFO(std::string(text));
    CHECK(RenderWarnings(Run({text})) == "");
  }
}

TEST_CASE("warnings are in each form of the answer, and once in a sweep") {
  CHECK(nlohmann::json::parse(RenderJson(Run({"minimize 1"})))["warnings"] ==
        nlohmann::json::array());
  const std::string text = "const a = 1; minimize a*A + 1/A";
  const std::string warning = "the variable 'A' differs from the constant 'a' only by case";
  CHECK(RenderTable(Run({text})).find(warning) != std::string::npos);
  const Result sweep = Run({text, {"a=1,2"}});
  CHECK(RenderTable(sweep).ends_with("\n\nwarning: " + warning + "\n"));
  const auto json = nlohmann::json::parse(RenderJson(sweep));
  CHECK(json["warnings"] == nlohmann::json::array({warning}));
  CHECK(json["points"][1]["warnings"] == json["warnings"]);
}

}  // namespace
}  // namespace gp
