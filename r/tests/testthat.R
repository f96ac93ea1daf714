library(testthat)
library(stanserve)

test_check("stanserve")
