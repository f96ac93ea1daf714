// The sampler's parts on densities with known answers. The one argument names the test to run.
#include "checks.hpp"

namespace stanserve {

point evaluated(const target& density, const VectorXd& position) {
  point at{position};
  density.evaluate(position, at.log_density, at.gradient);
  return at;
}

// Exact draws from `stretched_normal`, or with no stretch, from any density at standard normal positions.
draws scattered(const target& density, int count, double stretch = 1) {
  generator random(1);
  draws made{MatrixXd(density.num_params_r(), count), MatrixXd(density.num_params_r(), count)};
  for (int i = 0; i < count; ++i) {
    VectorXd x(density.num_params_r());
    for (double& each : x)
      each = boost::random::normal_distribution<double>()(random);
    x.array() += (stretch - 1) * x.mean();
    made.positions.col(i) = x, made.gradients.col(i) = evaluated(density, x).gradient;
  }
  return made.centred();
}

// The whole sampler with its generator, as a chain holds them.
struct run {
  static constexpr int warmup_length = 150;
  sampler_settings settings{"nuts", "auto", true, 0.8, 1, 0, 10, warmup_length, {10, 20, 40, 70, 120}};
  generator random{1};
  int64_t iteration = 0;
  own_sampler sampler;

  // With no sizes of variables, it looks for no hierarchy.
  explicit run(const target& model, std::vector<int> sizes = {}) : sampler(model, random, settings) {
    settings.variables = laid_out(sizes);
  }
  transition step() { return sampler.step(iteration++); }
  void go(const VectorXd& start, int iterations) {
    for (sampler.start(start, {}); iteration < iterations;)
      step();
  }
  void fields(checkpoint& state) {
    state.field("iteration", iteration);
    state.bytes("generator", random);
    sampler.fields(state);
  }
};

TEST(leapfrog_retraces_its_steps) {
  analytic density = funnel();
  metric shape(values({2, 0.5}));
  shape.directions = values({0.6, 0.8}), shape.stretches = values({3});
  hamiltonian system{density, shape};
  generator random(1);
  particle start, moving;
  system.launch(start, evaluated(density, values({1, -1})), random);
  moving = start;
  for (double time : {0.02, -0.02}) {
    for (int step = 0; step < 30; ++step)
      system.leapfrog(moving, time);
    CHECK(near(moving.energy, start.energy, 0.01));
    CHECK(((moving.position - start.position).norm() < 1e-10) == (time < 0));
  }
  CHECK((moving.momentum - start.momentum).norm() < 1e-10);
}

TEST(a_swing_follows_a_standard_normal_exactly_wherever_it_is_centred) {
  analytic density(200, [](const VectorXd& x, VectorXd& gradient) {
    gradient = 7 - x.array();
    return -gradient.squaredNorm() / 2;
  });
  metric shape(VectorXd::Ones(200));
  hamiltonian system{density, shape};
  generator random(1);
  swing moves(system, random);
  point at = evaluated(density, VectorXd::Zero(200));
  for (int steps : {1, 2, 5, 1, 1})
    CHECK(near(moves.step(at, steps).acceptance, 1, 1e-9));
  CHECK(near(at.position.mean(), 7, 0.3));
}

// The logarithm of a gamma(4) is skewed, and its metric is wrong on purpose.
TEST(swings_have_the_moments_of_a_density_that_does_not_suit_them) {
  analytic density(1, [](const VectorXd& x, VectorXd& gradient) {
    gradient[0] = 4 - std::exp(x[0]);
    return 4 * x[0] - std::exp(x[0]);
  });
  metric shape(values({0.75}));
  hamiltonian system{density, shape};
  generator random(1);
  swing moves(system, random);
  constexpr int count = 100'000;
  point at = evaluated(density, values({1}));
  double sum = 0, squares = 0, accepted = 0;
  for (int i = 0; i < count; ++i) {
    accepted += moves.step(at, 2).acceptance;
    sum += std::exp(at.position[0]), squares += std::pow(std::exp(at.position[0]) - 4, 2);
  }
  CHECK(near(sum / count, 4, 0.025) && near(squares / count, 4, 0.2) && accepted < 0.9 * count);
}

// The longer step is unstable unless it is divided.
TEST(nuts_has_the_moments_of_a_normal) {
  const VectorXd sds = values({0.5, 1, 3});
  analytic density = normal(sds);
  metric shape(VectorXd::Ones(3));
  hamiltonian system{density, shape};
  generator random(1);
  nuts moves(system, random);
  for (double step_size : {0.4, 1.2}) {
    point current = evaluated(density, sds);
    Eigen::ArrayXXd z(3, 40'000);
    for (auto draw : z.colwise()) {
      CHECK(!moves.step(current, step_size, 10, true).diverged);
      draw = current.position.cwiseQuotient(sds);
    }
    CHECK(z.rowwise().mean().abs().maxCoeff() < 0.04);
    CHECK((z.square().rowwise().mean() - 1).abs().maxCoeff() < 0.05);
  }
}

TEST(nuts_diverges_at_a_wall_and_stays_within_it) {
  analytic density(1, [](const VectorXd& x, VectorXd& gradient) {
    gradient = -x;
    return x[0] > 0.5 ? throw std::domain_error("too far") : -x[0] * x[0] / 2;
  });
  run chain(density);
  chain.go(values({0}), run::warmup_length);
  int divergences = 0;
  for (int draw = 0; draw < 500; ++draw) {
    divergences += chain.step().diverged;
    CHECK(chain.sampler.position()[0] <= 0.5);
  }
  CHECK(divergences > 50);
}

TEST(two_draws_give_the_scales_of_a_normal) {
  const VectorXd sds = values({1e-4, 0.1, 3});
  CHECK(fit_diagonal(scattered(normal(sds), 2), VectorXd::Ones(3)).scales.cwiseQuotient(sds).isOnes(1e-12));
}

TEST(a_direction_is_stretched_only_where_there_is_one) {
  const metric unit(VectorXd::Ones(20));
  metric fitted = fit_low_rank(scattered(stretched_normal(20, 30), 100, 30), unit, {0.15, 1.2});
  CHECK(fitted.rank() == 1 && near(fitted.stretches[0], 30, 0.1));
  CHECK(near(std::abs(fitted.directions.sum()), std::sqrt(20), 1e-3));
  CHECK(fit_low_rank(scattered(stretched_normal(20, 1), 100), unit, {0.15, 1.2}).rank() == 0);
}

TEST(the_step_size_settles_at_the_wanted_acceptance) {
  for (double start : {1e-4, 50.0}) {
    step_size_tuner tuner(start, 0.8);
    for (int iteration = 0; iteration < 100; ++iteration)
      tuner.learn(std::exp(-tuner.step_size * tuner.step_size));
    CHECK(near(tuner.step_size, std::sqrt(-std::log(0.8)), 0.01));
  }
}

TEST(the_first_step_size_suits_any_units) {
  const metric unit(VectorXd::Ones(10));
  for (double sd : {1e-8, 1e8}) {
    analytic density = normal(VectorXd::Constant(10, sd));
    generator random(1);
    step_size_tuner tuner(1, 0.8);
    tuner.search({density, unit}, evaluated(density, VectorXd::Constant(10, sd)), random);
    CHECK(tuner.step_size > sd / 5 && tuner.step_size < sd * 5);
  }
}

TEST(a_flat_density_is_improper) {
  analytic flat(1, [](const VectorXd&, VectorXd& gradient) { return gradient[0] = 0; });
  CHECK(error_of([&] { run(flat).go(values({0}), 0); }) == "improper");
}

TEST(warmup_learns_the_scales_and_then_nothing_adapts) {
  analytic density = normal(values({1e-3, 1, 1e4}));
  run chain(density);
  chain.go(values({1, 1, 1}), run::warmup_length);
  CHECK(near(chain.sampler.last_window()->log_volume, std::log(10), 1e-6));
  const double step_size = chain.step().step_size;
  for (int draw = 0; draw < 100; ++draw)
    CHECK(chain.step().step_size == step_size);
}

TEST(a_changed_density_has_the_jacobian_and_its_gradient) {
  for (const auto& [change, size] : tangles()) {
    analytic model = stretched_normal(size, 2);
    transformed density(model);
    density.change = change;
    const VectorXd z = 2 * arbitrary(size, 1);
    const point found = evaluated(density, z);
    auto x = [&](const VectorXd& at) { return density.change.to_model(point{at, at}).position; };
    MatrixXd jacobian(size, size);
    for (int i = 0; i < size; ++i) {
      const VectorXd step = 1e-6 * VectorXd::Unit(size, i);
      jacobian.col(i) = (x(z + step) - x(z - step)) / 2e-6;
      double rise = evaluated(density, z + step).log_density - evaluated(density, z - step).log_density;
      CHECK(near(found.gradient[i], rise / 2e-6, 1e-6));
    }
    const double log_volume = std::log(std::abs(jacobian.determinant()));
    CHECK(near(found.log_density, evaluated(model, x(z)).log_density + log_volume, 1e-6));
  }
}

TEST(a_point_is_carried_to_the_model_and_back_by_a_change_that_was_listed) {
  auto are_same = [](const point& one, const point& other) {
    return one.position.isApprox(other.position, 1e-9) && one.gradient.isApprox(other.gradient, 1e-9)
           && near(one.log_density, other.log_density, 1e-9);
  };
  for (const auto& [change, size] : tangles()) {
    analytic model = stretched_normal(size, 2);
    transformed density(model);
    density.change = read_hierarchy(listed(change), size).value();
    const point changed = evaluated(density, 2 * arbitrary(size, 1)), plain = change.to_model(changed);
    CHECK(are_same(plain, evaluated(model, plain.position)) && are_same(change.from_model(plain), changed));
  }
}

TEST(a_layer_is_read_only_if_it_is_whole_and_can_be_undone) {
  auto is_read = [](std::shared_ptr<layer> only, int size, int lost = 0) {
    std::vector<double> list;
    only->list(list);
    return read_hierarchy({list.begin(), list.end() - lost}, size).has_value();
  };
  joint_effects sound = two_groups(2, true), own_parent = sound, own_scale = sound;
  own_parent.parents = {sound.first + 3}, own_scale.scales = sound.first - 1;
  CHECK(is_read(layer_of(sound), 10) && !is_read(layer_of(sound), 9) && !is_read(layer_of(sound), 10, 1));
  CHECK(!is_read(layer_of(own_parent), 10) && !is_read(layer_of(own_scale), 10));
  const auto turn = std::make_shared<rotation>(1, MatrixXd::Identity(3, 3));
  CHECK(is_read(turn, 4) && !is_read(turn, 3) && !is_read(turn, 4, 1));
  CHECK(!is_read(std::make_shared<rotation>(1, MatrixXd::Ones(3, 3)), 4));
}

TEST(a_list_is_read_only_if_it_is_a_triangular_change) {
  const std::vector<double> list = listed(tangle());
  CHECK(listed(*read_hierarchy(list, 5)) == list && !read_hierarchy(list, 4));
  CHECK(!read_hierarchy({list.begin(), list.end() - 1}, 5));
  hierarchy backwards = tangle(), own_parent = tangle(), too_sure = tangle();
  std::swap(backwards.blocks[0], backwards.blocks[1]);
  own_parent.blocks[1].members[0].terms[0].parent = 4;
  too_sure.blocks[0].members[0].share = 1.5;
  for (const hierarchy& each : {backwards, own_parent, too_sure})
    CHECK(!read_hierarchy(listed(each), 5));
}

TEST(a_centred_prior_is_measured_exactly) {
  analytic model = groups(VectorXd::LinSpaced(12, -1, 2), 0.5, true);
  const std::vector<variable> variables = largest_first(laid_out({1, 1, 12}));
  const VectorXd middle = VectorXd::LinSpaced(14, 0.2, -1.1), sds = VectorXd::Ones(14);
  centred_search search(model, variables, middle, sds);
  const std::vector<proposal> found = search.priors_with(1);
  CHECK(search.priors_with(0).empty() && found.size() == 1);
  CHECK(found[0].law.prior_power == -2 && found[0].members.size() == 12);
  for (const member& one : found[0].members) {
    CHECK(near(one.share, std::exp(-2 * middle[1]), 1e-9) && near(one.location, 0, 1e-9));
    CHECK(one.terms.size() == 1 && one.terms[0].parent == 0 && near(one.terms[0].prior, 1, 1e-9));
  }
}

TEST(either_form_of_normal_groups_is_changed_to_standard_normals) {
  for (bool is_centred : {true, false}) {
    analytic model = groups(VectorXd::LinSpaced(12, -1, 2), 0.5, is_centred);
    history seen{scattered(model, 40).positions.transpose(), MatrixXd(40, 14)};
    seen.positions.col(1) *= 0.3;
    seen.positions.col(0).array() += 0.5;  // With every member at its location, no gradient would feel the scale.
    for (int i = 0; i < 40; ++i)
      seen.gradients.row(i) = evaluated(model, seen.positions.row(i).transpose()).gradient;
    transformed density(model);
    density.change = hierarchy_search(model, largest_first(laid_out({1, 1, 12})), seen).run({0, 1}, {});
    CHECK(density.change.blocks.size() == 1);
    VectorXd z = VectorXd::Ones(14);
    const VectorXd precisions = evaluated(density, z).gradient.tail(12);
    z << -2, -5, VectorXd::Constant(12, 3);
    CHECK(evaluated(density, z).gradient.tail(12).isApprox(3 * precisions, 1e-6));
  }
}

TEST(a_learned_funnel_is_sampled_to_its_neck_in_the_models_variables) {
  analytic model = funnel();
  run chain(model, {1, 1});
  chain.go(values({1, 1}), run::warmup_length);
  double below = 0;
  for (int draw = 0; draw < 20'000; ++draw) {
    transition done = chain.step();
    CHECK(!done.diverged && near(done.log_density, evaluated(model, chain.sampler.position()).log_density, 1e-9));
    below += chain.sampler.position()[0] < -6;
  }
  CHECK(near(below / 20'000, 0.02275, 0.005));
}

TEST(a_start_is_in_the_models_variables) {
  analytic model = stretched_normal(5, 2);
  run still(model);
  still.settings.adapts = false, still.settings.max_treedepth = 0;
  given_metric given;
  given.hierarchy = listed(tangle());
  still.sampler.start(values({2, 5, 1, 0, -1}), given);
  still.step();
  CHECK(still.sampler.position().isApprox(values({2, 5, 1, 0, -1})));
}

TEST(a_checkpoint_holds_the_whole_state_with_the_change_of_variables) {
  analytic model = funnel();
  for (int saved_at : {0, 55, 200}) {
    run first(model, {1, 1}), second(model, {1, 1});
    first.go(values({1, 1}), saved_at);
    checkpoint::load(second, checkpoint::save(first));
    for (int draw = 0; draw < 200; ++draw)
      CHECK(first.step().energy == second.step().energy && first.sampler.position() == second.sampler.position());
    CHECK(!second.sampler.dependences().empty());
  }
}

TEST(a_layer_is_in_the_checkpoint_and_an_older_chain_learns_none) {
  analytic model = smooth(8);
  run first(model, {1, 8}), second(model, {1, 8}), older(model, {1, 8});
  first.go(VectorXd::Ones(9), 5);
  const std::string early = checkpoint::save(first);
  checkpoint::load(older, early.substr(0, early.rfind("learns_layers")));
  while (first.iteration < run::warmup_length)
    first.step(), older.step();
  checkpoint::load(second, checkpoint::save(first));
  for (int draw = 0; draw < 20; ++draw)
    CHECK(first.step().energy == second.step().energy);
  // Only in its own basis does an element follow nothing but the scale.
  CHECK(second.sampler.dependences().size() <= 8 && older.sampler.dependences().size() > 8);
}

TEST(a_checkpoint_with_too_little_or_too_much_is_refused) {
  analytic model = funnel();
  run chain(model, {1, 1});
  chain.go(values({1, 1}), run::warmup_length);
  const std::string saved = checkpoint::save(chain);
  for (const std::string& damaged : {saved.substr(0, saved.size() - 8), saved + saved})
    CHECK(error_of([&] { checkpoint::load(chain, damaged); }) == "its checkpoint is damaged");
}

TEST(the_summit_is_climbed_from_below_and_kept_from_the_top) {
  analytic density = stretched_normal(5, 1e3);
  summit climbed(density, values({900, 901, 899, 900, 900}), 1000), kept(density, VectorXd::Zero(5), 1000);
  CHECK(climbed.is_above_start() && climbed.top.log_density > -1e-3 && !kept.is_above_start());
  CHECK(climbed.rising.empty() && climbed.flat.empty() && climbed.sharp.empty());
}

TEST(the_summit_names_a_ridge_a_kink_and_an_endless_rise) {
  analytic ridge(3, [](const VectorXd& x, VectorXd& gradient) {
    gradient << -x[0] - x[2], -x[1], -x[0] - x[2];
    return 0.5 * x.dot(gradient);
  });
  analytic kink(2, [](const VectorXd& x, VectorXd& gradient) {
    gradient << -x[0], x[1] > 0 ? -1 : 1;
    return -x[0] * x[0] / 2 - std::abs(x[1]);
  });
  analytic slope(2, [](const VectorXd& x, VectorXd& gradient) {
    gradient << -x[0], 1;
    return -x[0] * x[0] / 2 + x[1];
  });
  CHECK(summit(ridge, VectorXd::Zero(3), 1000).flat == std::set{0, 2});
  CHECK(summit(kink, VectorXd::Zero(2), 1000).sharp == std::set{1});
  CHECK(summit(slope, VectorXd::Zero(2), 1000).rising.count(1));
}

}  // namespace stanserve

int main(int, const char* argv[]) {
  try {
    stanserve::tests.at(argv[1])();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
