"""The analyses of a study. Each module implements `base.Analysis`, and `registry` lists them."""
