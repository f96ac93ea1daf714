\name{stanserve_checks}
\alias{stanserve_checks}
\alias{stanserve_report}
\title{Check a fit against its data, or save its report}
\description{The service compares the observations with data sets simulated from the fit, and says where the model misses.
A report is one HTML file that needs no service.}
\usage{
stanserve_checks(fit, outcome = NULL)

stanserve_report(fit, file)
}
\arguments{
\item{fit}{A \code{stanserve_fit}.}
\item{outcome}{Which to check, if the model replicates several.}
\item{file}{Where to save the report.}
}
\value{A list with \code{passed}, a data frame of \code{checks}, and \code{r_squared} where it applies. Or,
invisibly, the report's path.}
