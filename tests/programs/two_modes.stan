// Two normals of equal mass, close enough that a chain now and then crosses from one to the other.
data {
  real centre;
}
parameters {
  real x;
}
model {
  target += log_mix(0.5, normal_lpdf(x | -centre, 1), normal_lpdf(x | centre, 1));
}
