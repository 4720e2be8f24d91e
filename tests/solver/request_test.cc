// Text in and text out: both file forms, their errors, the options and the three ways to print.
#include "solver/request.h"

#include <doctest/doctest.h>

#include <cmath>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <numbers>

#include "solver/read.h"
#include "tests/solver/fuzz_problem.h"
#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;
using Json = nlohmann::json;

std::string Example(const std::string& name) {
  std::ifstream file(SOURCE_DIR "/examples/problems/" + name);
  REQUIRE(file);
  return {std::istreambuf_iterator(file), {}};
}

Json Answer(const Request& request) { return Json::parse(RenderJson(Run(request))); }

std::string Refusal(const Request& request) {
  try {
    return RenderTable(Run(request));
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string Repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST_CASE("the example problems have their closed forms") {
  // With h = d = 2w, the walls are 12 w^2 and the volume is 4 w^3.
  const Json box = Answer({Example("box.gp")});
  CHECK(box["status"] == "optimal");
  CHECK(box["cost"] == Approx(4 * std::pow(200.0 / 12, 1.5)));
  CHECK(box["constant_sensitivities"]["A_wall"] == Approx(1.5));
  CHECK(box["constraint_sensitivities"]["front.1"] == Approx(0.5));
  CHECK(box["term_sensitivities"]["constraints"]["wall"]["lhs"][1] == Approx(-1));
  CHECK(box["cost_model"]["e"]["A_wall"] == Approx(1.5));

  const Json can = Answer({Example("can.json")});
  CHECK(can["variables"]["r"] == Approx(std::cbrt(330 / (2 * std::numbers::pi))));

  // Equal marginal powers give the new pump twice the flow.
  const Json pumps = Answer({Example("pumps.gp")});
  CHECK(pumps["status"] == "local");
  CHECK(pumps["variables"]["q_new"] == Approx(20));
  CHECK(pumps["constant_sensitivities"]["loss_new"] == Approx(1));
  CHECK(pumps["history"].back()["cost"] == Approx(120));

  const Json compressor = Answer({Example("compressor.gp")});
  CHECK(compressor["cost"] == Approx(3 * std::pow(3, 0.4 / 1.4)));
  CHECK(compressor["constant_sensitivities"]["gamma"] == Approx(std::log(3) / 1.4));

  // Strength alone asks for 30, 35, 34 and 30, and the steps raise the two ends.
  const Json shaft = Answer({Example("shaft.gp")});
  CHECK(shaft["variables"] == Json{{"d[1]", 32}, {"d[2]", 35}, {"d[3]", 34}, {"d[4]", 31}});
  CHECK(shaft["gap"] <= 1e-6);

  const Json fence = Answer({Example("fence.gp")});
  CHECK(fence["status"] == "infeasible");
  CHECK(fence["cost"].is_null());
  REQUIRE(fence["conflicts"].size() == 2);
  CHECK(fence["conflicts"][1]["constraint"] == "fence");
  CHECK(fence["conflicts"][1]["relaxation"] == Approx(40.0 / 36));
}

TEST_CASE("operators bind as in mathematics") {
  const std::pair<std::string, std::string> cases[] = {
      {"-x^2", "-x^2"},         {"x^-2^2", "x^-4"},          {"2^3^2", "512"},
      {"x/y*z", "x*y^-1*z"},    {"x - y - -z", "x - y + z"}, {"x**(1/2)", "x^0.5"},
      {"sqrt(4*x)", "2*x^0.5"}, {"1.5e3*v[2]", "1500*v[2]"}, {"2*(x + y)", "2*x + 2*y"},
  };
  for (const auto& [text, expanded] : cases) {
    CHECK(ToString(ReadModel("minimize " + text).objective) == expanded);
  }
}

TEST_CASE("a problem reads the same however it is saved or typed") {
  for (const char* text : {
           "\xEF\xBB\xBFminimize x + y \r\n\r\nx*y >= 4\t\r\n",
           "minimize x + y\rx*y >= 4\r",
           "Minimise: x +\n  y  # the cost\nSubject to:\n  (x\n * y) >= 4",
           "format 1\nminimize x + y subject to x*y >= k; const k = 4",
           "minimize α + β\ns.t. α·β\u00a0≥ 4",
           "const k = 3; minimize x + y; x*y/(k + 1) >= 1",
           "\xEF\xBB\xBF\r\n{\"minimize\": [{\"c\": 4}], \"constraints\": null}\r\n",
       }) {
    INFO(std::string(text));
    CHECK(Answer({text})["cost"] == Approx(4));
  }
}

TEST_CASE("a fault in the text form has a line and a column") {
  const std::pair<std::string, std::string> cases[] = {
      {"", "line 1, column 1: there is no 'minimize' or 'maximize' line"},
      {"min x + 1/x", "line 1, column 1: write 'minimize' or 'maximize' in full"},
      {"minimize 2x", "line 1, column 11: expected an operator such as '*', but found 'x'"},
      {"minimize x\r\nα < 2", "line 2, column 3: write '<=' or '>='; no inequality is strict"},
      {"minimize x\nx = 2", "line 2, column 3: write '==' for an equality, or 'const name ="},
      {"minimize x\nx >= 1,5", "line 2, column 7: unexpected ','"},
      {"minimize (x + 1", "line 1, column 10: this '(' is never closed"},
      {"minimize x^y", "line 1, column 12: an exponent must be a number"},
      {"minimize x/0", "line 1, column 11: division by zero"},
      {"minimize 1e999*x", "line 1, column 10: '1e999' is out of range"},
      {"minimize 1e200*1e200*x", "line 1, column 10: a coefficient is out of range"},
      {"minimize x; x <= inf", "line 1, column 18: numbers must be finite"},
      {"minimize x; a: x >= 1; a: x <= 2", "line 1, column 24: 'a' is used twice"},
      {"minimize x; const a = x", "line 1, column 23: 'x' is not a constant"},
      {"minimize x; start y = 1", "line 1, column 19: 'y' is not a variable"},
      {"format 2\nminimize x ~ y", "line 1, column 1: format 2 is newer than this release"},
      {std::string("m\0i\0n\0", 6), "line 1, column 2: a zero byte, as in UTF-16"},
      {"minimize " + Repeated("(", 100'000), "line 1, column 110: brackets are nested over 100"},
      {"minimize " + Repeated("1^", 100'000), "line 1, column 410: this expression is nested too"},
  };
  for (const auto& [text, message] : cases) {
    CHECK(Refusal({text}).substr(0, message.size()) == message);
  }
}

TEST_CASE("multiplying out has a limit") {
  const std::string text = "minimize (a+b+c+d+e+f+g+h)^7" + Repeated(" + (a+b+c+d+e+f+g+h)^7", 200);
  CHECK(Refusal({text}).ends_with("this multiplies out to too many terms"));
}

TEST_CASE("a fault in the JSON form has a path, or a line and a column") {
  const std::pair<std::string, std::string> cases[] = {
      {"{\n\"minimize\": NaN}", "line 2, column 13: not valid JSON"},
      {R"({"minimize": [{"c": 1e999}]})", "line 1, column 25: not valid JSON: number overflow"},
      {R"({"minimize": [{"c": "1"}]})", "$.minimize[0].c: expected a number, but found string"},
      {R"({"minimize": 1, "constraint": []})", "$.constraint: unknown key"},
      {R"({"minimize": [{"c": 1, "c": 2}]})", "$.minimize[0].c: this key is given twice"},
      {R"({"minimize": 1, "constraints": [{"lhs": 1, "op": "<", "rhs": 2}]})",
       "$.constraints[0].op: expected '<=', '>=' or '=='"},
      {R"({"format": 2})", "$.format: format 2 is newer than this release"},
      {"// Mine\n{}", "line 2, column 1: unexpected '{'; the JSON form allows no comment"},
      {"{}", "$: 'minimize' is missing"},
      {Repeated("[", 100'000), "$" + Repeated("[0]", 16) + ": nested over 16 deep"},
  };
  for (const auto& [text, message] : cases) {
    CHECK(Refusal({text}).substr(0, message.size()) == message);
  }
}

TEST_CASE("faults in constants, sweeps and options are named") {
  CHECK(Refusal({"const a = b; const b = a; minimize x"}) ==
        "constant 'a' has a circular definition");
  CHECK(Refusal({"const a = 0; minimize x; low: x >= 1/a"}) ==
        "'low' raises 'a', which is 0, to the power -1");
  CHECK(Refusal({std::string(kMaxProblemBytes + 1, ' ')}) == "the problem is over 64 MiB long");
  const std::string box = Example("box.gp");
  CHECK(Refusal({box, {"h=1,2"}}) == "cannot sweep 'h': it is not a constant");
  CHECK(Refusal({box, {"A_wall=1:nan:3"}}) ==
        "sweep 'A_wall=1:nan:3': 'nan' is not a finite number");
  CHECK(Refusal({box, {"A_wall=1:2:200", "A_floor=1:2:200"}}) ==
        "cannot sweep 'A_floor': that makes over 10000 points");
  Request request;
  CHECK_THROWS_WITH(SetOption(request, "threads", "1.5"),
                    "threads is '1.5', but must be a whole number from 1 to 256");
  CHECK_THROWS_AS(SetOption(request, "tolerence", "1"), InputError);
}

TEST_CASE("options reach the solver") {
  Request request{Example("box.gp")};
  SetOption(request, "max_iterations", "2");
  CHECK(Answer(request)["status"] == "iteration_limit");
  SetOption(request, "max_seconds", "0");
  CHECK(Answer(request)["status"] == "time_limit");
  for (const RequestOption& option : RequestOptions()) {
    CHECK_NOTHROW(SetOption(request, option.name, "1"));
  }
}

TEST_CASE("a sweep is read as a range or a list, and printed as a table, CSV or JSON") {
  CHECK(ReadSweep("a=0.1:0.5:5").values == std::vector{0.1, 0.2, 0.3, 0.4, 0.5});
  CHECK(ReadSweep("a = 1:100:3:log").values == std::vector{1.0, 10.0, 100.0});
  const Request request{"const a = 1; minimize x; x == a; x <= 2", {"a=1, 3"}};
  CHECK(RenderTable(Run(request)) ==
        "a  status      cost  x\n"
        "1  optimal     1     1\n"
        "3  infeasible\n");
  CHECK(RenderCsv(Run(request)) ==
        "a,status,cost,x,sensitivity:a\n1,optimal,1,1,1\n3,infeasible,,,\n");
  const Json json = Answer(request);
  CHECK(json["status"] == "infeasible");
  CHECK(json["points"][0]["cost"] == 1);
  CHECK(json["points"][1]["constants"]["a"] == 3);
}

TEST_CASE("a name stays text in a spreadsheet and on a terminal") {
  const Result result = Run({R"({"minimize": [{"c": 1, "e": {"=A1,\"\u001b": 1}},
                                             {"c": 1, "e": {"=A1,\"\u001b": -1}}]})"});
  CHECK(RenderCsv(result).starts_with("status,cost,\"'=A1,\"\"\\x1b\"\n"));
  CHECK(RenderTable(result).find("=A1,\"\\x1b ") != std::string::npos);
}

TEST_CASE("a damaged example is solved or refused with a location") {
  const std::string pieces[] = {"(",          ")",        "^",        "-",    "*",
                                "/",          "0",        "1e308",    ";",    "==",
                                "const ",     "\n",       "[",        "\"",   "\xCE",
                                "+x",         "]",        ",",        "..",   "max(x, ",
                                "abs(x - 1)", "^stages",  "/(x - y)", "log(", " for k in 1..3",
                                " if i > 1",  ";integer "};
  testing::Random random(1);
  int solved = 0;
  for (const char* name :
       {"box.gp", "can.json", "compressor.gp", "fence.gp", "pumps.gp", "shaft.gp"}) {
    const std::string example = Example(name);
    for (int trial = 0; trial < 1000; ++trial) {
      std::string text = example;
      for (int edits = random.Whole(1, 3); edits > 0; --edits) {
        const int at = random.Whole(0, static_cast<int>(text.size())), cut = random.Whole(0, 3);
        text.replace(at, cut, pieces[random.Whole(0, std::size(pieces) - 1)]);
      }
      INFO(text);
      CHECK_NOTHROW(solved += testing::TryProblem(text));
    }
  }
  CHECK(solved > 200);
}

}  // namespace
}  // namespace gp
