"""CHRF: Liu et al., "Where to Focus", ECCV 2022. Equation numbers are the paper's."""
