// Decides whether a point is a mode of a log density, and climbs on from it if it is not.
//
// Lengths are measured by how far each parameter can move before the density falls, so units play no part.
// Curvature only suggests where to look. Every verdict rests on values of the density, which is why kinks,
// bounds and strong correlations do not mislead it.
#pragma once
#include <random>
#include <set>

#include "steps.hpp"

namespace stanserve {

struct surface : target {
  virtual VectorXd constrain(VectorXd at) const = 0;
  // For each unconstrained and each constrained value, the number of the variable that it is part of.
  std::vector<int> free_owners, declared_owners;
};

class summit {
 public:
  point top;
  // Unconstrained coordinates: where the density was still rising when the search gave up; along which it never
  // falls; in which the top is a kink or the edge of a rejected region; and in which it lies on a declared bound.
  std::set<int> rising, flat, sharp, bounded;

  summit(const surface& density, const VectorXd& start, int iterations)
      : density_(density), size_(start.size()), iterations_(iterations) {
    top = start_ = density_.visit(start);
    for (int round = 0; round < most_rounds && std::abs(top.log_density) < 1e100; ++round) {
      point before = top;
      fall_ = std::max(0.01, 1e-10 * std::abs(top.log_density));
      rising = flat = sharp = bounded = {};
      measure_axes();
      std::vector<VectorXd> doubtful = weakest_directions();
      top = climb(top, VectorXd::Zero(size_), iterations_, INFINITY);
      for (const VectorXd& direction : doubtful)
        for (double sign : {1, -1})
          if (!is_above(top, before) && flat.empty())
            follow(sign * direction);
      if (!is_above(top, before))
        return;
      rising = main_coordinates((top.position - before.position).cwiseQuotient(reach_));
    }
    for (int i = 0; i < size_ && rising.empty(); ++i)
      rising.insert(i);
  }

  bool is_above_start() const { return is_above(top, start_); }

 private:
  static constexpr int most_rounds = 12;      // A density that still rises after so many climbs has no top in reach.
  static constexpr int most_turns = 60;       // Of a search whose steps triple or more, and so span any units.
  static constexpr double kink_power = 1.4;   // A fall goes as distance to the power 2 at a smooth mode, 1 at a kink.
  static constexpr double far_out = 30;       // On a logarithmic scale, where only overflow stops a density's rise.
  static constexpr double weak_curve = 0.01;  // Of the curvature along single coordinates: a possible ridge.
  static constexpr size_t remembered = 20;    // Steps, by L-BFGS. A narrow ridge needs many.
  const surface& density_;
  const int size_, iterations_;
  // These bound the time and memory that a model with very many parameters takes.
  const int most_axes_ = std::clamp(25'000'000 / size_, 50, 5000);
  const int most_directions_ = std::clamp(2'000'000 / size_, 10, 200);
  double fall_ = 0.01;  // A fall in the log density that is local, and yet far above rounding.
  VectorXd reach_;      // How far each coordinate moves for that fall.
  VectorXd scale_;      // Its conditional standard deviation, or 0 if it is not smooth and so is held still.
  VectorXd leeway_;     // The reach of each variable, on its declared scale.
  MatrixXd principal_;  // Directions of known curvature, in units of `scale_`.
  VectorXd curvatures_;
  point start_;

  struct side {
    point end;
    double distance;
    bool falls, blocked;
  };

  // Whether the difference is more than an optimiser that has converged leaves behind.
  bool is_above(const point& one, const point& other) const { return one.log_density > other.log_density + fall_ / 10; }

  // Finds how far one coordinate can move before the density has fallen by about `fall_`.
  side probe(int axis, double sign, double step, point& best) const {
    side found{top, 0, false, false};
    double too_far = INFINITY;
    for (int turn = 0; turn < most_turns && found.distance < 0.999 * too_far; ++turn) {
      VectorXd at = top.position;
      at[axis] += sign * step;
      point here = density_.visit(at);
      double drop = top.log_density - here.log_density;
      if (here.log_density > best.log_density + fall_ / 1e4)
        best = here;
      if (drop > 8 * fall_) {
        too_far = step;
        found.blocked = std::isinf(drop);
      } else if (drop < fall_ / 8) {
        found.end = here, found.distance = step;
      } else {
        return {here, step, true, false};
      }
      if (std::isinf(too_far))
        step *= 4;
      else if (found.distance > 0)
        step = std::sqrt(found.distance) * std::sqrt(too_far);
      else
        step *= std::clamp(std::sqrt(fall_ / drop), 1e-3, 0.5);
    }
    found.falls = std::isfinite(too_far) && !found.blocked;  // It does so in a jump.
    return found;
  }

  // Sets the scales, and finds what is wrong along single coordinates.
  void measure_axes() {
    const std::vector<int>& owners = density_.free_owners;
    reach_ = scale_ = VectorXd::Zero(size_);
    leeway_ = VectorXd::Zero(density_.declared_owners.back() + 1);
    std::vector<std::pair<int, VectorXd>> open;
    VectorXd centre = density_.constrain(top.position);
    for (int i = 0, stride = (size_ - 1) / most_axes_ + 1; i < size_; ++i) {
      bool follows = i > 0 && owners[i] == owners[i - 1];
      if (follows && i % stride) {  // In a vast model, neighbours share a scale.
        reach_[i] = reach_[i - 1], scale_[i] = scale_[i - 1];
        continue;
      }
      point best = top;
      double guess = follows && scale_[i - 1] > 0 ? reach_[i - 1] : 0.01 * std::max(std::abs(top.position[i]), 1.0);
      side up = probe(i, 1, guess, best), down = probe(i, -1, up.falls ? up.distance : guess, best);
      double span = up.distance + down.distance;
      double drops = 2 * top.log_density - up.end.log_density - down.end.log_density;
      reach_[i] = std::max(up.falls == down.falls ? span / 2 : up.falls ? up.distance : down.distance, 1e-300);
      bool transformed = false;
      for (const side* each : {&up, &down}) {
        VectorXd moved = movement(centre, each->end.position);
        transformed |= each->distance > 0 && std::abs(moved[owners[i]] / each->distance - 1) > 0.5;
        if (each->falls)
          leeway_ = leeway_.cwiseMax(moved);
        else if (up.falls || down.falls)
          open.emplace_back(i, moved);
      }
      if (up.falls && down.falls) {
        double power = (down.end.gradient[i] * down.distance - up.end.gradient[i] * up.distance) / drops;
        if (span < 1e-14 * std::abs(top.position[i]))
          rising.insert(i);  // A spike as narrow as rounding has no top.
        else if (power > kink_power || is_above(best, top))
          scale_[i] = reach_[i] / std::sqrt(std::max(drops, fall_ / 4));
        else
          sharp.insert(i);
      } else if (!up.falls && !down.falls) {
        auto change = [&](const side& to) { return std::abs(top.log_density - to.end.log_density); };
        if (change(up) + change(down) <= 1e-13 * std::abs(top.log_density))
          flat.insert(i);
      } else if (const side& other = up.falls ? down : up; other.blocked && other.distance < reach_[i]) {
        (transformed && std::abs(top.position[i]) > far_out ? rising : sharp).insert(i);
      } else {
        bounded.insert(i);
      }
      if (best.log_density > top.log_density + fall_ / 1000) {
        top = best;
        centre = density_.constrain(top.position);
      }
    }
    // Towards a bound, the density never falls either, but the declared value has nowhere to go.
    for (const auto& [axis, moved] : open)
      if (is_far(moved))
        flat.insert(axis);
  }

  // The largest change in each variable, on its declared scale.
  VectorXd movement(const VectorXd& centre, const VectorXd& to) const {
    VectorXd changes = (density_.constrain(to) - centre).cwiseAbs(), largest = VectorXd::Zero(leeway_.size());
    for (int i = 0; i < changes.size(); ++i)
      largest[density_.declared_owners[i]] = std::fmax(largest[density_.declared_owners[i]], changes[i]);
    return largest;
  }

  bool is_far(const VectorXd& moved) const {
    return (leeway_.array() > 0 && moved.array() > 3 * leeway_.array()).any();
  }

  static std::set<int> main_coordinates(const VectorXd& direction) {
    std::set<int> found;
    double least = direction.cwiseAbs().maxCoeff() / 20;
    for (int i = 0; i < direction.size(); ++i)
      if (std::abs(direction[i]) > least)
        found.insert(i);
    return found;
  }

  // Lanczos's method on the scaled Hessian, which is exact up to `most_directions_` coordinates and finds the extreme
  // curvatures beyond that. Returns the few directions in which the density may be flat or curve upwards.
  std::vector<VectorXd> weakest_directions() {
    VectorXd smooth = (scale_.array() > 0).cast<double>();
    int count = std::min<int>(smooth.sum(), most_directions_);
    principal_.resize(size_, 0), curvatures_.resize(0);
    if (count == 0)
      return {};
    MatrixXd basis(size_, count), images(size_, count);
    std::mt19937 random;
    VectorXd next = VectorXd::Zero(size_);
    for (int k = 0; k < count; ++k) {
      // The noise starts a new sequence when the last one has run out.
      for (int i = 0; i < size_; ++i)
        next[i] += 1e-9 * smooth[i] * (random() / 4294967296.0 - 0.5);
      for (int pass = 0; pass < 3; ++pass)
        next = (next - basis.leftCols(k) * (basis.leftCols(k).transpose() * next)).normalized();
      basis.col(k) = next;
      VectorXd step = 1e-3 * scale_.cwiseProduct(next);
      VectorXd change = density_.visit(top.position - step).gradient - density_.visit(top.position + step).gradient;
      next = scale_.cwiseProduct(change) / 2e-3;
      images.col(k) = next;
    }
    MatrixXd projected = basis.transpose() * images;
    Eigen::SelfAdjointEigenSolver<MatrixXd> solved((projected + projected.transpose()) / 2);
    if (solved.info() != Eigen::Success)
      return {};
    principal_ = basis * solved.eigenvectors(), curvatures_ = solved.eigenvalues();
    std::vector<VectorXd> weakest;
    for (int k = 0; k < std::min(count, 4) && curvatures_[k] < weak_curve; ++k)
      weakest.push_back(principal_.col(k));
    // Where coefficients run off to infinity, as with separated classes, all curvature vanishes and shows no way.
    if (!weakest.empty())
      weakest.push_back(scaled(top.position).normalized());
    return weakest;
  }

  VectorXd scaled(const VectorXd& change) const { return (scale_.array() > 0).select(change.cwiseQuotient(scale_), 0); }

  // L-BFGS, from the known curvatures and at right angles to `across`, until it stalls or is high enough.
  point climb(point here, const VectorXd& across, int iterations, double enough) const {
    auto level = [&](const VectorXd& v) -> VectorXd { return v - across * across.dot(v); };
    VectorXd stretch = curvatures_.unaryExpr([](double c) { return std::abs(c) > 1e-9 ? 1 / std::abs(c) - 1 : 0; });
    for (int k = 0; k < stretch.size(); ++k)
      if (curvatures_[k] < 1e-4 && !across.isZero())
        stretch[k] = 0;  // Directions along a ridge turn as it is followed.
    auto guess = [&](const VectorXd& v) {
      return level(v + principal_ * stretch.cwiseProduct(principal_.transpose() * v));
    };
    step_memory history{remembered};
    const double& height = here.log_density;
    for (int stalls = 0; iterations-- > 0 && stalls < 3 && height < enough && std::isfinite(height);) {
      VectorXd slope = level(scale_.cwiseProduct(here.gradient)), step = history.propose(slope, guess);
      point next = density_.visit(here.position + scale_.cwiseProduct(step));
      for (int cuts = 0; !(next.log_density > here.log_density + 1e-4 * step.dot(slope)); ++cuts) {
        if (cuts == 30 || step.dot(slope) < 1e-9 * fall_)
          return here;
        step /= 4;
        next = density_.visit(here.position + scale_.cwiseProduct(step));
      }
      if (VectorXd change = slope - level(scale_.cwiseProduct(next.gradient)); change.dot(step) > 0)
        history.add(step, change);
      stalls = next.log_density - here.log_density < 1e-7 * fall_ ? stalls + 1 : 0;
      here = next;
    }
    return here;
  }

  // Walks along the crest that starts in a direction, straight or curved, until it clearly rises or falls.
  void follow(VectorXd direction) {
    const VectorXd centre = density_.constrain(top.position);
    std::set<int> involved;
    point here = top;
    double step = std::sqrt(fall_);
    for (int turn = 0, low = 0; turn < most_turns && step < 1e8; ++turn) {
      point next = density_.visit(here.position + step * scale_.cwiseProduct(direction));
      next = climb(next, direction, 100, top.log_density - fall_ / 1e4);
      if (is_above(next, top)) {
        top = climb(next, VectorXd::Zero(size_), iterations_, INFINITY);
        return;
      }
      if (top.log_density - next.log_density > fall_) {
        step /= 3;
        continue;
      }
      // One low point may be a sharp bend that was cut. Several in a row are a real descent.
      low = top.log_density - next.log_density > fall_ / 100 ? low + 1 : 0;
      if (low == 4)
        return;
      step *= low ? 0.5 : 3;
      direction = scaled(next.position - here.position).normalized();
      here = next;
      if (involved.empty() && is_far(movement(centre, here.position)))
        involved = main_coordinates(scaled(here.position - top.position));
    }
    flat = involved;
  }
};

}  // namespace stanserve
