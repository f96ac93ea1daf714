"""How far draws can be trusted: R-hat, effective sizes, the verdict, cross-validation and sensitivity to priors."""
