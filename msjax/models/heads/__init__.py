"""The layers after the backbones: a neck for each branch, and one head for all branches.

A branch is the encoder of one group of bands. Late fusion concatenates the branches' features, and
a segmentation head's first layer is linear, so that layer is a sum of one term for each branch.
Each neck computes one term. The result and the parameters equal those of concatenation, but an
analysis that perturbs one branch recomputes only that branch and the head.
"""
