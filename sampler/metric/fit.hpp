// Learns a metric from draws and their gradients together.
//
// For a standard normal, the gradient is minus the position. The metric is chosen to make that as nearly true as it
// can be, in mean square: it minimises the Fisher divergence (Seyboldt and others, arXiv 2603.18845). Along any one
// direction the best scale is then (var x / var g)^(1/4), which for a normal is exact from any two points.
//
// Directions to stretch are found in the earlier draws, and measured on the later ones. One that only fits noise then
// measures about 1, and is dropped.
#pragma once
#include <numeric>

#include "metric.hpp"

namespace stanserve {

constexpr double held_out_share = 0.4;  // Of a window's draws. Finding directions takes more of them than measuring.
// In standard deviations. Where the density is nearly straight, gradients suggest a scale far beyond anything seen.
constexpr double widest_guess = 100;

// What makes a direction worth stretching: its stretch, as a logarithm, and the speed-up that all of them promise.
struct worth {
  double least_stretch, least_speedup;
};

// Draws and their gradients, one in each column.
struct draws {
  MatrixXd positions, gradients;

  Eigen::Index count() const { return positions.cols(); }
  draws first(Eigen::Index count) const { return {positions.leftCols(count), gradients.leftCols(count)}; }
  draws last(Eigen::Index count) const { return {positions.rightCols(count), gradients.rightCols(count)}; }
  draws centred() const { return {about_mean(positions), about_mean(gradients)}; }
  draws whitened(const metric& by) const {
    return {by.whitened_positions(positions), by.whitened_gradients(gradients)};
  }

  // The Fisher divergence of centred draws, up to a constant, once one common scale has been chosen for them.
  double misfit() const { return positions.norm() * gradients.norm(); }

  // For centred draws: each coordinate's with its own gradient, which is -1 for a standard normal.
  VectorXd correlations() const {
    const VectorXd norms = positions.rowwise().norm().cwiseProduct(gradients.rowwise().norm());
    return positions.cwiseProduct(gradients).rowwise().sum().cwiseQuotient(norms);
  }

  // The error to expect in a log scale that is measured from these centred draws.
  double noise() const {
    double correlation = positions.cwiseProduct(gradients).sum() / misfit();
    return std::sqrt(std::max(0.0, 1 - correlation * correlation) / count());
  }

 private:
  // Subtracting a draw first makes a constant row exactly 0.
  static MatrixXd about_mean(const MatrixXd& values) {
    MatrixXd shifted = values.colwise() - values.col(0);
    return shifted.colwise() - shifted.rowwise().mean();
  }
};

// Returns the best diagonal metric for centred draws. A coordinate that has not moved keeps its scale.
inline metric fit_diagonal(const draws& window, const VectorXd& previous_scales) {
  VectorXd scales = previous_scales;
  VectorXd spreads = window.positions.rowwise().norm(), slopes = window.gradients.rowwise().norm();
  for (Eigen::Index i = 0; i < scales.size(); ++i) {
    double sd = spreads[i] / std::sqrt(window.count());
    if (sd > 0 && std::isfinite(slopes[i]))
      scales[i] = slopes[i] > 0 ? std::min(std::sqrt(spreads[i] / slopes[i]), widest_guess * sd) : sd;
  }
  return metric(scales);
}

// Returns the principal axes of the symmetric S with S G S = X, for the scatter matrices of positions and gradients.
// `prior` pulls S towards the identity, as that many draws from a standard normal would.
inline MatrixXd principal_axes(MatrixXd positions, MatrixXd gradients, double prior) {
  for (MatrixXd* scatter : {&positions, &gradients})
    scatter->diagonal().array() += prior + 1e-13 * scatter->trace();  // Definite, in spite of rounding.
  Eigen::LLT<MatrixXd> root(gradients);
  MatrixXd lower = root.matrixL();
  Eigen::SelfAdjointEigenSolver<MatrixXd> solved(lower.transpose() * positions * lower);
  VectorXd fourth_roots = solved.eigenvalues().cwiseAbs().cwiseSqrt().cwiseSqrt();
  MatrixXd half = root.matrixU().solve(solved.eigenvectors()) * fourth_roots.asDiagonal();
  return solved.compute(half * half.transpose()).eigenvectors();
}

// Candidate directions, as measured on draws that played no part in finding them.
class measured_axes {
 public:
  MatrixXd directions;  // Those worth stretching, the most stretched first.
  VectorXd stretches;
  double rest = 1;  // The scale of everything at right angles to them.
  double misfit = INFINITY, speedup = 1;

  measured_axes() = default;

  // `projected` holds the `later` draws in the basis that the axes are written in.
  measured_axes(const MatrixXd& axes, const draws& later, const draws& projected, double least_stretch) {
    const Eigen::Index size = later.positions.rows(), count = axes.cols();
    VectorXd spreads = (axes.transpose() * projected.positions).rowwise().squaredNorm();
    VectorXd slopes = (axes.transpose() * projected.gradients).rowwise().squaredNorm();
    VectorXd log_scales = 0.25 * (spreads.array() / slopes.array()).log();
    if (!log_scales.allFinite())
      return;
    // The sums of squares of what is not stretched, starting with what lies outside the basis.
    double spread = count < size ? std::max(0.0, later.positions.squaredNorm() - spreads.sum()) : 0;
    double slope = count < size ? std::max(0.0, later.gradients.squaredNorm() - slopes.sum()) : 0;
    auto rest_or = [&](double otherwise) { return spread * slope > 0 ? 0.25 * std::log(spread / slope) : otherwise; };
    const double usual = rest_or(median(log_scales));

    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    VectorXd excess = log_scales.array() - usual;
    auto is_further = [&](int one, int other) { return std::abs(excess[one]) > std::abs(excess[other]); };
    std::stable_sort(order.begin(), order.end(), is_further);
    const int rank = choose_rank(excess(order), size, std::max(least_stretch, projected.noise()));
    misfit = 0;
    for (int place = 0; place < count; ++place) {
      if (int axis = order[place]; place < rank)
        misfit += std::sqrt(spreads[axis] * slopes[axis]);
      else
        spread += spreads[axis], slope += slopes[axis];
    }
    misfit += std::sqrt(spread * slope);
    order.resize(rank);
    rest = std::exp(rest_or(usual));
    directions = axes(Eigen::all, order);
    stretches = log_scales(order).array().exp() / rest;
  }

 private:
  static double median(VectorXd values) {
    std::nth_element(values.begin(), values.begin() + values.size() / 2, values.end());
    return values[values.size() / 2];
  }

  // Returns how many of the directions to stretch for the least work a draw. A trajectory must cross the widest
  // direction that is left, in steps that suit the narrowest ones, and each stretched direction makes a step dearer.
  int choose_rank(const VectorXd& log_scales, double size, double noise) {
    const int most = (log_scales.array().abs() > noise).count();
    const double rank_that_doubles_cost = 30 + 6000 / size;  // A small model's gradient is mostly fixed cost.
    VectorXd costs(most + 1);
    double widest = noise, stiffness = size;
    for (int rank = most; rank >= 0; --rank) {
      if (rank < most) {
        widest = std::max(widest, log_scales[rank]);
        stiffness += std::exp(-4 * log_scales[rank]) - 1;
      }
      costs[rank] = std::exp(widest) * std::pow(stiffness, 0.25) * (1 + rank / rank_that_doubles_cost);
    }
    int best = 0;
    speedup = costs[0] / costs.minCoeff(&best);
    return best;
  }
};

// About how many floating-point operations `fit_low_rank` takes.
inline double low_rank_cost(double size, double count) {
  double basis = std::min(size, 1.2 * count);
  return 6 * size * basis * count + 60 * basis * basis * basis;
}

// Returns the diagonal metric with those directions stretched that are worth it.
inline metric fit_low_rank(const draws& window, const metric& diagonal, worth needed) {
  const Eigen::Index size = diagonal.scales.size(), held_out = window.count() * held_out_share;
  draws whitened = window.whitened(diagonal);
  draws earlier = whitened.first(window.count() - held_out).centred(), later = whitened.last(held_out).centred();

  // With more parameters than draws, the work is done within the span of the draws and their gradients.
  MatrixXd basis;
  draws projected = later;
  if (size > 2 * earlier.count()) {
    MatrixXd both(size, 2 * earlier.count());
    both << earlier.positions, earlier.gradients;
    basis = Eigen::HouseholderQR<MatrixXd>(both).householderQ() * MatrixXd::Identity(size, both.cols());
    for (draws* each : {&earlier, &projected})
      *each = {basis.transpose() * each->positions, basis.transpose() * each->gradients};
  }
  MatrixXd positions = earlier.positions * earlier.positions.transpose();
  MatrixXd gradients = earlier.gradients * earlier.gradients.transpose();

  // No prior suits a posterior that is nearly normal, and a firm one suits any other.
  measured_axes best;
  for (double prior : {1e-9, double(positions.rows())}) {
    measured_axes tried(principal_axes(positions, gradients, prior), later, projected, needed.least_stretch);
    if (tried.misfit < best.misfit)
      best = std::move(tried);
  }
  if (best.stretches.size() == 0 || best.speedup < needed.least_speedup)
    return diagonal;
  metric fitted(diagonal.scales * best.rest);
  fitted.directions = basis.size() ? MatrixXd(basis * best.directions) : best.directions;
  fitted.stretches = best.stretches;
  return fitted.directions.allFinite() ? fitted : diagonal;
}

}  // namespace stanserve
