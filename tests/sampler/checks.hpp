// A few lines in place of a framework, and the densities that the tests share.
#pragma once
#include <functional>
#include <iostream>
#include <map>

#include "chain/own_sampler.hpp"
#include "mode/summit.hpp"

namespace stanserve {

inline std::map<std::string, void (*)()> tests;
#define TEST(name)                                    \
  static void name();                                 \
  static bool name##_is_listed = tests[#name] = name; \
  static void name()
#define CHECK(...) \
  if (!(__VA_ARGS__)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #__VA_ARGS__)

inline bool near(double found, double exact, double error) { return std::abs(found - exact) <= error; }

// Returns the cause of a failure, the message of any other error, or nothing.
template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const failure& error) {
    return error.cause;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

// A density from a function that returns its logarithm and sets its gradient. It has no constraints.
struct analytic final : surface {
  using function = std::function<double(const VectorXd&, VectorXd&)>;
  function log_density;

  analytic(int size, function log_density) : log_density(log_density) {
    free_owners = declared_owners = std::vector<int>(size, 0);
  }
  size_t num_params_r() const override { return free_owners.size(); }
  VectorXd constrain(VectorXd at) const override { return at; }
  void evaluate(const VectorXd& at, double& value, VectorXd& gradient) const override {
    gradient.resize(at.size());
    value = log_density(at, gradient);
  }
};

inline VectorXd values(std::initializer_list<double> given) { return VectorXd::Map(given.begin(), given.size()); }

inline std::vector<variable> laid_out(const std::vector<int>& sizes) {
  std::vector<variable> found;
  for (int size : sizes)
    found.push_back({found.empty() ? 0 : found.back().first + found.back().size, size});
  return found;
}

// Independent, with mean 0.
inline analytic normal(const VectorXd& sds) {
  return analytic(sds.size(), [sds](const VectorXd& x, VectorXd& gradient) {
    gradient = -x.cwiseQuotient(sds.cwiseAbs2());
    return 0.5 * x.dot(gradient);
  });
}

// Standard, but `stretch` times as wide along the diagonal.
inline analytic stretched_normal(int size, double stretch) {
  return analytic(size, [stretch](const VectorXd& x, VectorXd& gradient) {
    gradient = (1 - 1 / (stretch * stretch)) * x.mean() - x.array();
    return 0.5 * x.dot(gradient);
  });
}

// Neal's: x[0] ~ normal(0, 3), and x[1] ~ normal(0, exp(x[0] / 2)).
inline analytic funnel() {
  return analytic(2, [](const VectorXd& x, VectorXd& gradient) {
    double precision = std::exp(-x[0]), square = x[1] * x[1] * precision;
    gradient << -x[0] / 9 - 0.5 + square / 2, -x[1] * precision;
    return -x[0] * x[0] / 18 - x[0] / 2 - square / 2;
  });
}

// mu, log tau and then the effects, each observed once with this error. Its variables are as written.
inline analytic groups(const VectorXd& y, double error, bool is_centred) {
  return analytic(2 + y.size(), [=](const VectorXd& x, VectorXd& gradient) {
    const double mu = x[0], tau = std::exp(x[1]);
    const ArrayXd own = x.tail(y.size()), z = is_centred ? ArrayXd((own - mu) / tau) : own;
    const ArrayXd misses = (y.array() - mu - tau * z) / error, pulls = misses / error;
    if (is_centred)
      gradient << z.sum() / tau, z.square().sum() - y.size(), (pulls - z / tau).matrix();
    else
      gradient << pulls.sum(), tau * (pulls * z).sum(), (tau * pulls - z).matrix();
    gradient.head(2) -= x.head(2);
    return -(x.head(2).squaredNorm() + z.square().sum() + misses.square().sum()) / 2 - is_centred * y.size() * x[1];
  });
}

// Log tau, and then a walk of second order with that sd, each element of which is observed once.
inline analytic smooth(int size) {
  MatrixXd bends = MatrixXd::Zero(size - 2, size);
  bends.diagonal(0).setOnes(), bends.diagonal(1).setConstant(-2), bends.diagonal(2).setOnes();
  return analytic(1 + size, [=](const VectorXd& x, VectorXd& gradient) {
    const VectorXd z = bends * x.tail(size) / std::exp(x[0]);
    gradient << z.squaredNorm() - z.size() - x[0] - 2, -bends.transpose() * z / std::exp(x[0]) - x.tail(size);
    return -(z.squaredNorm() + x.squaredNorm()) / 2 - (z.size() + 2) * x[0];
  });
}

inline MatrixXd arbitrary(int rows, int columns) {
  static generator random(1);
  return MatrixXd::NullaryExpr(rows, columns, [] { return boost::random::uniform_01<double>()(random) - 0.5; });
}

// Two groups, after a parent, two local scales, the scales and the correlations.
inline joint_effects two_groups(int size, bool is_centred) {
  std::vector<int> correlations(size * (size - 1) / 2);
  std::iota(correlations.begin(), correlations.end(), 3 + size);
  return {3 + size + int(correlations.size()), size, 2, is_centred, is_centred, 3, 1, correlations, {0},
          arbitrary(2 * size, 2), arbitrary(2 * size, 2), 3 * arbitrary(size, 2 * size)};
}

// Two blocks in five variables, with every kind of law and term. The second is tied, and has parents in the first.
inline hierarchy tangle() {
  hierarchy change;
  change.blocks = {{{0, true, 0.3, -2, -1, -1},
                    {{2, 0.7, 0.1, -0.4, {{1, 1, 0.2}}}, {3, 0.4, 0, 0.5, {{2, 0.9, -0.3}}}}},
                   {{2, false, -0.2, -2, 2, 1, 0, 1, 0.5, 0.4},
                    {{4, 0.2, 0.3, 0.6, {{0, 0, 0.5, -0.7}, {3, -0.5, 0.1, 1}}, 0.2}}}};
  return change;
}

// Each with its number of variables: the blocks alone, and then beneath a rotation and each form of joint effects.
inline std::vector<std::pair<hierarchy, int>> tangles() {
  std::vector<std::pair<hierarchy, int>> found{{tangle(), 5}};
  for (int size : {1, 3, 5})
    for (bool is_centred : {true, false}) {
      const joint_effects effects = two_groups(size, is_centred);
      auto& change = found.emplace_back(tangle(), effects.first + 2 * size).first;
      change.layers = {std::make_shared<rotation>(1, MatrixXd::Identity(4, 4) + arbitrary(4, 4)), layer_of(effects)};
    }
  return found;
}

}  // namespace stanserve
