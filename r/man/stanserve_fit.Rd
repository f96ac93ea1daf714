\name{stanserve_fit}
\alias{stanserve_fit}
\alias{stanserve_wait}
\alias{stanserve_cancel}
\alias{stanserve_job}
\alias{stanserve_priors}
\alias{stanserve_families}
\title{Fit a formula, a named model or a Stan program}
\description{
\code{stanserve_fit()} submits a job and, by default, waits for it. Interrupting the wait cancels the job.
\code{stanserve_job()} finds an earlier job by its id. \code{stanserve_priors()} gives the priors that a formula's fit
would have, by label, and \code{stanserve_families()} a data frame of the families.
}
\usage{
stanserve_fit(model, data = list(), ..., family = NULL, link = NULL,
  priors = NULL, columns = NULL, inputs = list(), variables = NULL, dims = NULL,
  coords = NULL, labels = NULL, wait = TRUE,
  progress = interactive(), client = stanserve_client())

stanserve_priors(model, data, family = NULL, link = NULL, priors = NULL,
  coords = NULL, drop_missing = FALSE, client = stanserve_client())

stanserve_families(client = stanserve_client())

stanserve_wait(fit, progress = interactive())

stanserve_cancel(fit)

stanserve_job(id, client = stanserve_client())
}
\arguments{
\item{model}{A formula in brms's notation, a list of them or a \code{brms::bf()}, a model's name, Stan code, or the path of a \code{.stan} file.}
\item{data}{A data frame, or a list of a model's inputs. In a list, a factor becomes its codes. For a formula, the
  baseline is R's. Contrasts that do more than choose a baseline, as an ordered factor's do, are refused.}
\item{...}{Options, such as \code{chains} and \code{adapt_delta}, and the fields \code{seed}, \code{method},
  \code{timeout}, \code{retention}, \code{keep_draws}, \code{webhook}, \code{prior_only} and \code{drop_missing}.}
\item{family, link}{For a formula: names, or a family object of R's or brms's, such as \code{binomial("probit")}.}
\item{drop_missing}{Whether to leave out the rows that lack a value.}
\item{priors}{For a formula, by label, term or class: \code{c(wt = "normal(0, 1)")}.}
\item{columns}{For a model and a data frame: the columns that fill each input, as in \code{list(x = c("wt", "hp"))}.}
\item{inputs}{The model's other inputs.}
\item{variables}{The outputs to keep; all by default.}
\item{dims, coords}{Lists of the names of each output's axes, and of the labels along each axis.}
\item{labels}{Named text to find the job by.}
\item{wait}{Whether to wait for the job.}
\item{progress}{Whether to show a progress bar.}
\item{client}{From \code{\link{stanserve_client}}.}
\item{fit}{A \code{stanserve_fit}.}
\item{id}{A job's id.}
}
\value{A \code{stanserve_fit}, whose \code{job} is the service's record. Its draws stay on the service.}
\examples{
\dontrun{
stanserve_fit(mpg ~ wt + factor(cyl), mtcars)
}
}
