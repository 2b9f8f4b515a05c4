"""The public estimators, which validate, encode and delegate."""
