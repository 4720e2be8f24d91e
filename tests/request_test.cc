#include "src/request.h"

#include <doctest/doctest.h>

#include "src/base/errors.h"

namespace quantplan {
namespace {

Goal GoalWith(const std::string& name, const std::string& value) {
  Request request;
  SetOption(name, value, request);
  return request.goal;
}

TEST_CASE("sizes are read as people type them") {
  const std::map<std::string, double> bytes = {
      {"38680", 38680},    {"40KiB", 40960},    {"40 kib", 40960}, {"1.5MB", 1.5e6},
      {" 2k\r\n", 2000},   {"4e3", 4000},       {"12 bytes", 12},  {"12.0", 12},
      {"12.000kB", 12000}, {"38680.000", 38680}};
  for (const auto& [text, value] : bytes) {
    CAPTURE(text);
    const SizeLimit amount = GoalWith("max_flash", text).sizes.at(kFlash);
    CHECK(amount.value == value);
    CHECK(!amount.is_percentage);
  }
  CHECK(GoalWith("max_flash", "37.5 %").sizes.at(kFlash).is_percentage);
  CHECK(GoalWith("weight_bits", "8, 2,4").weight_bits == std::vector{2, 4, 8});
}

TEST_CASE("a value that is unreadable or ambiguous is refused, with its flag") {
  for (const char* text : {"", "big", "-1", "0.5", "38.680", "12.000", "12.000 bytes", "38.680B",
                           "38,680", "1,5MB", "40KiBs", "nan", "inf", "1e99"}) {
    CAPTURE(text);
    CHECK_THROWS_WITH_AS(GoalWith("max_weights", text), doctest::Contains("--max-weights"),
                         InputError);
  }
  CHECK_THROWS_WITH_AS(GoalWith("seed", "2.000"), doctest::Contains("2 or 2000"), InputError);
  CHECK_THROWS_WITH_AS(GoalWith("min_agreement", "0.99"), doctest::Contains("percentage"),
                       InputError);
  CHECK_THROWS_WITH_AS(GoalWith("weight_bits", "1,8"), doctest::Contains("from 2 to 16"),
                       InputError);
  CHECK_THROWS_WITH_AS(GoalWith("max_weight", "1"), doctest::Contains("max_weights"), InputError);
}

}  // namespace
}  // namespace quantplan
