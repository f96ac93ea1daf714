// The latest steps of a climb, from which L-BFGS proposes the next.
#pragma once
#include <deque>

#include "model/target.hpp"

namespace stanserve {

struct step_memory {
  const size_t capacity;
  std::deque<std::pair<VectorXd, VectorXd>> steps;  // Each with the fall of the slope over it; newest first.

  void add(const VectorXd& step, const VectorXd& fall) {
    steps.emplace_front(step, fall);
    steps.resize(std::min(steps.size(), capacity));
  }

  // `guess` multiplies by the inverse curvature, as it is known apart from these steps.
  template <typename Guess>
  VectorXd propose(VectorXd slope, Guess guess) const {
    std::vector<double> shares;
    for (const auto& [moved, fall] : steps)
      slope -= shares.emplace_back(moved.dot(slope) / moved.dot(fall)) * fall;
    VectorXd step = guess(slope);
    for (int k = steps.size(); k-- > 0;) {
      const auto& [moved, fall] = steps[k];
      step += (shares[k] - fall.dot(step) / moved.dot(fall)) * moved;
    }
    return step;
  }
};

}  // namespace stanserve
