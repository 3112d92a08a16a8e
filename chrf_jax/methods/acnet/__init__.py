"""ACNet: Ji et al., "Attention Convolutional Binary Neural Tree", CVPR 2020."""
