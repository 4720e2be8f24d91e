#include <doctest/doctest.h>

#include <vector>

#include "clients/cli/progress_bar.h"

namespace quantplan::cli {
namespace {

using std::chrono::milliseconds, std::chrono::seconds;

TEST_CASE("the time left goes by this run's pace, whatever an earlier one has done") {
  const auto start = StageTimer::Clock::now();
  StageTimer fresh, resumed, skipping;
  fresh.Update("Measuring", 0, 30, start);
  resumed.Update("Measuring", 20, 30, start);
  for (int done = 0; done <= 20; ++done)
    skipping.Update("Measuring", done, 30, start + milliseconds(done));

  for (StageTimer* timer : {&fresh, &resumed, &skipping})
    timer->Update("Measuring", 22, 30, start + seconds(44));

  CHECK(fresh.Text() == "22/30, 16 s left");
  CHECK(resumed.Text() == "22/30, 2 min 56 s left");
  CHECK(skipping.Text() == resumed.Text());
}

TEST_CASE("a log gets a line of progress every half minute") {
  StageTimer timer;
  const auto start = StageTimer::Clock::now();
  std::vector<std::string> lines;
  for (int done = 0; done <= 9; ++done) {
    timer.Update("Rounding", done, 9, start + seconds(10 * done));
    if (const auto line = timer.TakeLine()) lines.push_back(*line);
  }

  CHECK(lines ==
        std::vector<std::string>{"Rounding: 3/9, 1 min 0 s left", "Rounding: 6/9, 30 s left"});
}

}  // namespace
}  // namespace quantplan::cli
