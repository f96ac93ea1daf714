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

  explicit run(const target& model, transform* change = new transform)
      : sampler(model, std::unique_ptr<transform>(change), random, settings) {}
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
  metric fitted = fit_low_rank(scattered(stretched_normal(20, 30), 100, 30), unit, 1.2);
  CHECK(fitted.rank() == 1 && near(fitted.stretches[0], 30, 0.1));
  CHECK(near(std::abs(fitted.directions.sum()), std::sqrt(20), 1e-3));
  CHECK(fit_low_rank(scattered(stretched_normal(20, 1), 100), unit, 1.2).rank() == 0);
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
  analytic model = funnel();
  const VectorXd z = values({-4, 0.7});
  point found = evaluated(transformed(model, std::make_unique<scaling>(0.5)), z);
  point exact = evaluated(normal(values({3, 1})), z);
  CHECK(near(found.log_density, exact.log_density, 1e-12) && found.gradient.isApprox(exact.gradient));
}

TEST(changed_variables_reach_a_funnels_neck_and_report_the_models_own) {
  analytic model = funnel();
  run chain(model, new scaling(0.5));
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
  analytic model = funnel();
  run still(model, new scaling(0.5));
  still.settings.adapts = false, still.settings.max_treedepth = 0;
  still.go(values({2, 5}), 1);
  CHECK(still.sampler.position().isApprox(values({2, 5})));
}

TEST(a_checkpoint_holds_the_whole_state_with_the_change_of_variables) {
  analytic model = funnel();
  for (int saved_at : {0, 55, 200}) {
    run first(model, new scaling(0.4)), second(model, new scaling(0));
    first.go(values({1, 1}), saved_at);
    checkpoint::load(second, checkpoint::save(first));
    for (int draw = 0; draw < 200; ++draw)
      CHECK(first.step().energy == second.step().energy && first.sampler.position() == second.sampler.position());
  }
}

TEST(a_checkpoint_with_too_little_or_too_much_is_refused) {
  analytic model = funnel();
  run changed(model, new scaling(0.5)), plain(model);
  changed.go(values({1, 1}), 30), plain.go(values({1, 1}), 30);
  const std::string longer = checkpoint::save(changed), shorter = checkpoint::save(plain);
  CHECK(error_of([&] { checkpoint::load(changed, shorter); }) == "its checkpoint is damaged");
  CHECK(error_of([&] { checkpoint::load(plain, longer); }) == "its checkpoint is damaged");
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
