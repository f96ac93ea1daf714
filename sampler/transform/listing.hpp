// A hierarchy as a list of numbers, as checkpoints and warm starts hold it.
//
//   a block:   scale, is_bounded, centre, its three powers, is_tied, any tie, the number of members, and each member
//   a tie:     partner_scale, correlation, correlation_rate, correlation_centre
//   a member:  index, share, location, pull, tie, the number of terms, and each term's parent, prior, data and tie
//
// Any layers follow the blocks. Each starts with a negative tag, and its matrices go column by column.
#pragma once
#include "hierarchy.hpp"
#include "layer/joint.hpp"
#include "layer/rotation.hpp"

namespace stanserve {

inline std::vector<double> listed(const hierarchy& change) {
  std::vector<double> list;
  for (const auto& [law, members] : change.blocks) {
    list.insert(list.end(), {1.0 * law.scale, 1.0 * law.is_bounded, law.centre, law.prior_power, law.data_power,
                             law.pull_power, 1.0 * law.is_tied()});
    if (law.is_tied())
      list.insert(list.end(),
                  {1.0 * law.partner_scale, 1.0 * law.correlation, law.correlation_rate, law.correlation_centre});
    list.push_back(members.size());
    for (const member& one : members) {
      list.insert(list.end(), {1.0 * one.index, one.share, one.location, one.pull, one.tie, 1.0 * one.terms.size()});
      for (const term& each : one.terms)
        list.insert(list.end(), {1.0 * each.parent, each.prior, each.data, each.tie});
    }
  }
  for (const auto& each : change.layers)
    each->list(list);
  return list;
}

// Returns nothing unless the list is a triangular change of so many variables. A request may have given it.
inline std::optional<hierarchy> read_hierarchy(const std::vector<double>& list, int size) {
  size_t read = 0;
  bool is_sound = true;
  auto number = [&] { return (is_sound &= read < list.size() && std::isfinite(list[read])) ? list[read++] : 0; };
  auto below = [&](size_t limit) {
    double value = number();
    return (is_sound &= value >= 0 && value < limit && value == std::floor(value)) ? int(value) : 0;
  };
  std::vector<bool> is_fixed(size + 1);  // Once something has used or set it.
  auto parent = [&] {
    int index = below(size);
    is_fixed[index] = true;
    return index;
  };
  hierarchy change;
  while (is_sound && read < list.size() && !(list[read] < 0)) {
    block& each = change.blocks.emplace_back();
    each.law = {parent(), below(2) == 1, number(), number(), number(), number()};
    if (scale_law& law = each.law; below(2) == 1) {
      law.partner_scale = parent(), law.correlation = parent();
      law.correlation_rate = number(), law.correlation_centre = number();
    }
    for (int members = below(size); is_sound && members > 0; --members) {
      member& one = each.members.emplace_back(member{below(size), number(), number(), number(), {}, number()});
      for (int terms = below(size); is_sound && terms > 0; --terms)
        one.terms.push_back({parent(), number(), number(), number()});
      is_sound &= !is_fixed[one.index] && one.share >= 0 && one.share <= 1;
      is_fixed[one.index] = true;
    }
  }
  auto matrix = [&](Eigen::Index rows, Eigen::Index columns) -> MatrixXd {
    MatrixXd found((is_sound &= size_t(rows * columns) <= list.size() - read) ? rows : 0, columns);
    std::generate_n(found.data(), found.size(), number);
    return found;
  };
  while (is_sound && read < list.size()) {
    const double tag = number();
    const int first = below(size), count = below(size - first + 1);
    if (tag == rotation::tag) {
      const MatrixXd basis = matrix(count, count);
      const auto turn = is_sound && count > 0 ? std::make_shared<rotation>(first, basis) : nullptr;
      is_sound = turn && turn->is_invertible();
      change.layers.push_back(turn);
      continue;
    }
    if (tag != joint_effects::tag || count < 1 || count > joint_effects::largest)
      return {};
    joint_effects effects{first, count, below((size - first) / count + 1), below(2) == 1, below(2) == 1};
    const int width = count * effects.groups;
    auto outside = [&](int start, int length) {  // The layer must not depend on what it changes.
      is_sound &= start + length <= size && (start + length <= first || start >= first + width);
      return start;
    };
    effects.scales = outside(below(size), count);
    if ((effects.locals = below(size + 1) - 1) >= 0)
      outside(effects.locals, effects.groups);
    for (int left = count * (count - 1) / 2; left > 0; --left)
      effects.correlations.push_back(outside(below(size), 1));
    for (int left = below(size); is_sound && left > 0; --left)
      effects.parents.push_back(outside(below(size), 1));
    effects.locations = matrix(width, 1 + effects.parents.size());
    effects.pulls = matrix(width, 1 + effects.parents.size());
    effects.roots = matrix(count, width);
    if (is_sound &= width > 0)
      change.layers.push_back(layer_of(effects));
  }
  return is_sound ? std::optional(change) : std::nullopt;
}

}  // namespace stanserve
