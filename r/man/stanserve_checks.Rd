\name{stanserve_checks}
\alias{stanserve_checks}
\title{Check a fit against its data}
\description{The service compares the observations with data sets simulated from the fit, and says where the model misses.}
\usage{
stanserve_checks(fit, outcome = NULL)
}
\arguments{
\item{fit}{A \code{stanserve_fit}.}
\item{outcome}{Which to check, if the model replicates several.}
}
\value{A list with \code{passed}, a data frame of \code{checks}, and \code{r_squared} where it applies.}
