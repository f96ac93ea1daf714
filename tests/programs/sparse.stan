// The emptiest and shortest form of each construct.
functions {
  void declared(real x);
  void declared(real x) { }
  void skipping() { ; }
  void nested() { { } }
  void returning() { return; }
  real flat_lpdf(real y) { return 0; }
  tuple(real, ) wrapped(tuple(real, ) single) { return (single.1, ); }
  real shifted_jacobian(real x) { jacobian += 0; return x; }
}
data {
  int n;
  array[n] int y;
  tuple(vector<lower=0>[n], ) one;
  array[2] tuple(tuple(int, ), ) deep;
}
transformed data {
  declared(1);
  skipping();
  nested();
  returning();
  tuple(real, ) single = wrapped((1.0, ));
  ;
  print("");
  print("(", "a b", ")", "{}", "\\", ";");
  if (n) ; else ;
  for (i in 1 : n) ;
  for (each in y) { }
  while (0) { }
  profile("nothing") { }
  if (n < 0) fatal_error("n");
}
parameters {
  sum_to_zero_matrix[2, 2] balanced;
  cholesky_factor_cov[3] square_root;
  complex point;
}
transformed parameters { }
model {
  y ~ poisson(1) T[0, ];
  1.0 ~ flat();
  target += flat_lupdf(1.0) + flat_lpdf(1.0 | );
}
generated quantities {
  row_vector[0] none = [];
  array[n] int all = y[];
  real density = std_normal_lpdf(1) + flat_lpdf(one.1[1]) + std_normal_cdf(1 | );
  tuple(real, ) again = single;
}
