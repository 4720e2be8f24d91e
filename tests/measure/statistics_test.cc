#include "src/base/statistics.h"

#include <doctest/doctest.h>

#include <cmath>
#include <numbers>
#include <random>

#include "src/measure/accuracy.h"
#include "src/measure/range.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// With one degree of freedom, t is Cauchy. With many, it is normal.
TEST_CASE("the number of standard errors has its closed forms") {
  CHECK(StandardErrors(0.1, 2) == doctest::Approx(std::tan(0.4 * std::numbers::pi)));
  CHECK(StandardErrors(0.025, 1'000'000) == doctest::Approx(1.95996));
}

TEST_CASE(
    "the paired test is fooled at its level, and sees a small gain through large differences "
    "between samples") {
  std::mt19937 random(0);
  std::normal_distribution<double> normal;
  const auto wins_in_2000 = [&](double gain) {
    int wins = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      std::vector<double> holder(20), challenger(20);
      for (int i = 0; i < 20; ++i) {
        holder[i] = 100 + 30 * normal(random);
        challenger[i] = holder[i] - gain + normal(random);
      }
      wins += IsBetter(challenger, holder);
    }
    return wins;
  };
  CHECK(std::abs(wins_in_2000(0) - 200) < 45);
  CHECK(wins_in_2000(1) > 1980);
}

TEST_CASE("a bound covers the true mean of a skewed loss, and steering samples have no say in it") {
  const Scorer scorer({{{"y", "y"}}}, Metric::kSqnr, {});
  std::mt19937 random(0);
  std::exponential_distribution<double> loss;  // Its mean is 1.
  int covered = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Score> scores(32, {{0.0}, {1.0}});  // As lucky as samples can be.
    for (int i = 0; i < 64; ++i) scores.push_back({{loss(random)}, {1.0}});
    covered += InferAccuracy(scores, scorer, {.steering_runs = 32}).noise[0].second.bound >= 1;
  }
  CHECK(covered / 2000.0 == doctest::Approx(1 - kPromiseRisk).epsilon(0.015));
}

// For exponential peaks of mean 1, clipping at c costs 2 exp(-c) a run.
TEST_CASE("on average the tail is no thinner than the true one, nor far thicker") {
  std::mt19937 random(0);
  std::exponential_distribution<float> peak;
  double predicted = 0, truth = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Range range;
    for (int run = 0; run < 100; ++run) range.Add(std::vector{-peak(random)});
    const float limit = range.peak() + 1;
    predicted += range.TailError({-limit, 0});
    truth += 2 * std::exp(-limit);
  }
  CHECK(predicted > truth);
  CHECK(predicted < 2.5 * truth);
}

TEST_CASE("a floor that several runs reach gets no headroom, and a lone outlier does") {
  const auto tail_with = [](int runs_at_floor) {
    std::mt19937 random(0);
    std::uniform_real_distribution<float> usual(-20, -10);
    Range range;
    for (int run = 0; run < 50; ++run)
      range.Add(std::vector{run < runs_at_floor ? -120 : usual(random)});
    return range.TailError({-120, 0});
  };
  CHECK(tail_with(3) == 0);
  CHECK(tail_with(1) > 1);
}

TEST_CASE("padded positions count in no error where the mask is known") {
  const OutputPart part{"y", "y"};
  Tensors reference = {{"y", FloatTensor({1, 3, 2}, {1, 1, 2, 2, 9, 9})}};
  const Tensors actual = {{"y", FloatTensor({1, 3, 2}, {1, 2, 2, 2, 9, 0})}};
  CHECK(part.Noise(reference, actual) == 82);

  reference["attention_mask"] = Tensor::Int64s({1, 1, 0}).Reshaped({1, 3});

  CHECK(part.Noise(reference, actual) == 1);
  CHECK(part.Signal(reference) == 10);
}

}  // namespace
}  // namespace quantplan
