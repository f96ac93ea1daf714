// Two normals, and some trouble that lies where no chain goes.
functions {
  vector spin(real t, vector y, real rate) {
    return rate * [y[2], -y[1]]';
  }
}
data {
  int<lower=1> size;
  vector[size] here, there;
  real<lower=0> width_here, width_there;
  real<lower=0, upper=1> weight_there;
  // Beyond 1000 it is 1: a print and a rejection; 2: an ODE that takes hours; 3: a fatal error; 4: an endless loop;
  // 5: a series that never converges.
  int<lower=0, upper=5> trouble;
}
parameters {
  vector[size] x;
}
model {
  target += log_mix(weight_there, normal_lpdf(x | there, width_there), normal_lpdf(x | here, width_here));
  if (x[1] > 1000) {
    if (trouble == 1) {
      print("far away");
      reject("too far");
    }
    if (trouble == 2)
      target += ode_rk45_tol(spin, [1, 0]', 0, {1e9}, 1e-10, 1e-10, 2000000000, x[1])[1, 1];
    if (trouble == 3)
      fatal_error("too far");
    for (i in 1 : (trouble == 5) * 1000000)
      for (j in 1 : 1000000)
        if (log(i + j) < 0) print("never");
    while (trouble == 4 && x[1] > 0) {
      if (is_nan(x[1])) print("never");
    }
  }
}
