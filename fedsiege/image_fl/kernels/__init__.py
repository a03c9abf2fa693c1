"""Compiled local training of feed-forward models.

A layer's weights are a matrix with a row per output, whose last real column is the bias. Zeros
pad it to whole tiles. A *push* is minus the learning rate times the gradient by an activation.

Below the last dense layers, activations lie as groups of images x (channel, y, x) x images, so a
vector holds one pixel of neighbouring images. The last group's gaps have no pushes.
"""
