\name{stanserve_delete}
\alias{stanserve_delete}
\title{Delete a fit or a batch, or work by label or age}
\description{
Deletes one fit or batch, or else the jobs and batches that have ended and match every filter.
}
\usage{
stanserve_delete(fit = NULL, label = NULL, older_than = NULL, status = NULL,
  dry_run = FALSE, client = stanserve_client())
}
\arguments{
\item{fit}{One fit or batch. It takes no other argument.}
\item{label}{Labels that the work must all have, as \code{c(study = "pilot")} or \code{"study=pilot"}.}
\item{older_than}{How long ago it ended: seconds, a \code{difftime}, or text such as \code{"30d"}.}
\item{status}{\code{"succeeded"}, \code{"failed"} or \code{"canceled"}.}
\item{dry_run}{Whether only to count it.}
\item{client}{From \code{\link{stanserve_client}}.}
}
\value{With filters, a list of \code{counts} by kind, the first 1,000 \code{ids}, and how many matched but were \code{kept}.}
\examples{
\dontrun{stanserve_delete(older_than = "30d", dry_run = TRUE)}
}
