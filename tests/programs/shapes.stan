// Copies data of every kind of type, in any sizes, to its output. It has no parameters.
data {
  int a;
  int b;
  int c;
  array[a, b, c] int ints;
  array[a] matrix[b, c] matrices;
  array[a, b] row_vector[c] rows_of;
  complex scalar;
  array[a] complex_matrix[b, c] waves;
  array[a, b] tuple(int, vector[c], complex) grid;
  array[a] tuple(complex_vector[b], array[b] tuple(int, array[c] real)) deep;
  tuple(matrix[a, b], tuple(real, array[c] int)) plain;
}
generated quantities {
  array[a, b, c] int ints_out = ints;
  array[a] matrix[b, c] matrices_out = matrices;
  array[a, b] row_vector[c] rows_of_out = rows_of;
  complex scalar_out = scalar;
  array[a] complex_matrix[b, c] waves_out = waves;
  array[a, b] tuple(int, vector[c], complex) grid_out = grid;
  array[a] tuple(complex_vector[b], array[b] tuple(int, array[c] real)) deep_out = deep;
  tuple(matrix[a, b], tuple(real, array[c] int)) plain_out = plain;
}
