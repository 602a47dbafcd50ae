"""Studies: planning, training, resumable analyses, and the scores of their stored counts."""
