// The search for missed modes, on densities whose draws are exact. The argument is a count of seeds.
#include "mode/survey.hpp"

#include <functional>
#include <iostream>
#include <map>

using namespace stanserve;
using Generator = std::mt19937_64;

struct formula final : terrain {
  std::function<double(const VectorXd&, VectorXd&)> log_density;
  std::function<VectorXd(Generator&)> draw;

  point visit(const VectorXd& at, int = whole) const override {
    point found{at, VectorXd::Zero(at.size())};
    found.log_density = log_density(at, found.gradient);
    if (!std::isfinite(found.log_density) || !found.gradient.allFinite())
      found.log_density = -INFINITY;
    ++spent;
    return found;
  }
};

static VectorXd noise(int size, Generator& random) {
  std::normal_distribution<double> normal;
  return VectorXd::NullaryExpr(size, [&] { return normal(random); });
}

// The draws are all from a normal with the sd `unit`. Another, with `weight`, lies `apart` of those sds away in each of
// the first `differing` coordinates, or as far in an arbitrary direction, and is `width` times as wide in those.
static formula two_modes(int size, int differing, double apart, double weight, double width, double unit = 1,
                         bool is_oblique = false) {
  VectorXd here = VectorXd::Constant(size, -3.5 * unit), there = here, widths = VectorXd::Constant(size, unit);
  there.head(differing).array() += apart * unit, widths.head(differing) *= width;
  if (Generator random; is_oblique)
    there = here + (there - here).norm() * noise(size, random).normalized();
  formula made;
  made.draw = [=](Generator& random) -> VectorXd { return here + unit * noise(size, random); };
  made.log_density = [=](const VectorXd& x, VectorXd& gradient) {
    VectorXd one = (x - here) / unit, other = (x - there).cwiseQuotient(widths);
    double a = std::log(1 - weight) - one.squaredNorm() / 2;
    double b = std::log(weight) - differing * std::log(width) - other.squaredNorm() / 2;
    double total = std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
    gradient = -std::exp(a - total) * one / unit - std::exp(b - total) * other.cwiseQuotient(widths);
    return total;
  };
  return made;
}

// Neal's, whose peak is deep in its neck. With `apart`, the last coordinate has a second mode instead.
static formula funnel(int size, double apart = 0) {
  const int effects = size - 2;
  formula made;
  made.draw = [=](Generator& random) {
    VectorXd x = noise(size, random);
    x[0] *= 3, x.segment(1, effects) *= std::exp(x[0] / 2);
    return x;
  };
  made.log_density = [=](const VectorXd& x, VectorXd& gradient) {
    double precision = std::exp(-x[0]), square = x.segment(1, effects).squaredNorm() * precision;
    double last = x[size - 1] - (x[size - 1] > apart / 2) * apart;
    gradient << -x[0] / 9 - effects / 2.0 + square / 2, -precision * x.segment(1, effects), -last;
    return -x[0] * x[0] / 18 - effects * x[0] / 2 - square / 2 - last * last / 2;
  };
  return made;
}

static formula cauchy(int size) {
  formula made;
  made.draw = [=](Generator& random) -> VectorXd { return noise(size, random).cwiseQuotient(noise(size, random)); };
  made.log_density = [](const VectorXd& x, VectorXd& gradient) {
    gradient = -2 * x.array() / (1 + x.array().square());
    return -x.array().square().log1p().sum();
  };
  return made;
}

// A normal, and far from it a pole of the density that holds next to no mass.
static formula spike() {
  formula made;
  made.draw = [](Generator& random) { return noise(1, random); };
  made.log_density = [](const VectorXd& x, VectorXd& gradient) {
    double away = x[0] - 10, bulk = std::exp(-x[0] * x[0] / 2);
    double pole = 1e-4 * std::exp(-away * away / 2) / std::sqrt(std::abs(away));
    gradient[0] = (-x[0] * bulk - (away + 0.5 / away) * pole) / (bulk + pole);
    return std::log(bulk + pole);
  };
  return made;
}

// A normal, and far from it values that are only rounding error.
static formula garbled() {
  formula made;
  made.draw = [](Generator& random) { return noise(1, random); };
  made.log_density = [](const VectorXd& x, VectorXd& gradient) {
    gradient[0] = x[0] < 20 ? -x[0] : 0;
    return x[0] < 20 ? -x[0] * x[0] / 2 : 1000 * std::sin(1e9 * x[0]);
  };
  return made;
}

static formula both_visited() {
  formula made = two_modes(3, 3, 9, 0.5, 1);
  made.draw = [one = made.draw](Generator& random) -> VectorXd { return one(random).array() + 9.0 * (random() % 2); };
  return made;
}

// The share that is missed in each, or 0 where nothing may be found.
static const std::map<std::string, std::pair<formula, double>> cases = {
    {"one_dimension", {two_modes(1, 1, 9, 0.5, 1), 0.5}},
    {"close", {two_modes(1, 1, 6, 0.5, 1), 0.5}},
    {"far", {two_modes(1, 1, 3000, 0.5, 1), 0.5}},
    {"light", {two_modes(1, 1, 9, 0.05, 1), 0.05}},
    {"narrow", {two_modes(1, 1, 9, 0.5, 0.1), 0.5}},
    {"wide", {two_modes(1, 1, 60, 0.5, 10), 0.5}},
    {"tiny_units", {two_modes(10, 10, 9, 0.5, 1, 1e-5), 0.5}},
    {"huge_units", {two_modes(10, 1, 9, 0.5, 1, 1e5), 0.5}},
    {"ten_apart_in_all", {two_modes(10, 10, 9, 0.5, 1), 0.5}},
    {"ten_apart_in_one", {two_modes(10, 1, 9, 0.5, 1), 0.5}},
    {"ten_apart_only_together", {two_modes(10, 10, 3, 0.5, 1), 0.5}},
    {"ten_far", {two_modes(10, 10, 300, 0.5, 1), 0.5}},
    {"ten_light", {two_modes(10, 10, 9, 0.1, 1), 0.1}},
    {"ten_wide", {two_modes(10, 10, 20, 0.5, 3), 0.5}},
    {"ten_narrow_in_one", {two_modes(10, 1, 9, 0.5, 0.3), 0.5}},
    {"ten_narrow_in_all", {two_modes(10, 10, 9, 0.5, 0.5), 0.5}},
    {"ten_oblique", {two_modes(10, 10, 9, 0.5, 1, 1, true), 0.5}},
    {"ten_oblique_and_narrower", {two_modes(10, 10, 9, 0.5, 0.8, 1, true), 0.5}},
    {"two_hundred", {two_modes(200, 200, 9, 0.5, 1), 0.5}},
    {"beside_a_funnel", {funnel(10, 9), 0.5}},
    {"negligible", {two_modes(10, 10, 9, 0.002, 1), 0}},
    {"tall_and_negligible", {two_modes(1, 1, 9, 0.002, 0.001), 0}},
    {"funnel", {funnel(10), 0}},
    {"small_funnel", {funnel(3), 0}},
    {"cauchy", {cauchy(1), 0}},
    {"ten_cauchys", {cauchy(10), 0}},
    {"garbled", {garbled(), 0}},
    {"spike", {spike(), 0}},
    {"both_visited", {both_visited(), 0}},
};

// Prints, for each case, the true share, in how many seeds a mode was found, its mean share, and the most gradients.
int main(int, const char* argv[]) {
  for (const auto& [name, known] : cases) {
    const formula& density = known.first;
    double found = 0, shares = 0, most_spent = 0;
    for (int seed = 0; seed < std::stoi(argv[1]); ++seed) {
      Generator random(~seed);
      MatrixXd draws(density.draw(random).size(), 1000);
      VectorXd heights(draws.cols());
      for (int k = 0; k < draws.cols(); ++k)
        heights[k] = density.visit(draws.col(k) = density.draw(random)).log_density;
      const std::vector<variable> variables{{0, int(draws.rows())}};
      density.spent = 0;
      if (auto mode = survey(density, draws, heights, variables, seed).find(std::min(100 * (draws.rows() + 2), 1000L)))
        ++found, shares += mode->share;
      most_spent = std::max(most_spent, density.spent);
    }
    std::cout << name << ' ' << known.second << ' ' << found << ' ' << shares / std::max(found, 1.0) << ' '
              << most_spent << '\n';
  }
}
