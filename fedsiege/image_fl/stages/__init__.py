"""The layers that the compiled trainer runs below a model's last dense ones, on one core."""
