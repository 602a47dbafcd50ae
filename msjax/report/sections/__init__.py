"""The figures and findings of each analysis."""
