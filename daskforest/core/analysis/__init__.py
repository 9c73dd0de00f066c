"""What can be learnt from grown trees: residuals, importances, SHAP values and quantiles."""
