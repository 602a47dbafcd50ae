"""Natural corruptions of selected bands (Godfrey et al. 2023, section 5)."""
